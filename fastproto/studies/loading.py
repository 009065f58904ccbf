"""Opening a study's folder again."""

import os

from fastproto.errors import InputError
from fastproto.studies.calibration import Calibration
from fastproto.studies.design import Design
from fastproto.studies.model_recovery import ModelRecovery
from fastproto.studies.recovery import Recovery
from fastproto.studies.running.folder import Folder
from fastproto.studies.running.table import RoundTable
from fastproto.studies.study import Study

_RESULTS: dict[str, type[Study]] = {
    "recover": Recovery,
    "sbc": Calibration,
    "design": Design,
    "recover_models": ModelRecovery,
}


def load_study(path: str | os.PathLike[str]) -> Study:
    """The result of the study in a folder, as far as it has got, even while it runs.

        fp.load_study("sweep").verdict()

    It needs no model, and nothing in the folder is run as code.
    """
    folder = Folder(path)
    if (record := folder.manifest()) is None:
        raise InputError(f"{path} holds no study. Name a folder that a study was given as out.")
    if record["kind"] not in _RESULTS:
        raise InputError(f"{path} holds a study of kind {record['kind']!r}. Upgrade fastproto.")
    table = RoundTable(record["columns"], len(record["conditions"]), record["n"])
    folder.read_into(table)
    return _RESULTS[record["kind"]](record, table)
