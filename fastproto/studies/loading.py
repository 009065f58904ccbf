"""Loading a stored study from its folder."""

import os

from fastproto.errors import InputError
from fastproto.studies.calibration import Calibration
from fastproto.studies.design import Design
from fastproto.studies.model_recovery import ModelRecovery
from fastproto.studies.recovery import Recovery
from fastproto.studies.running.folder import Folder
from fastproto.studies.running.table import ReplicationTable
from fastproto.studies.study import Study

_RESULTS: dict[str, type[Study]] = {
    "recover": Recovery,
    "sbc": Calibration,
    "design": Design,
    "recover_models": ModelRecovery,
}


def load_study(path: str | os.PathLike[str]) -> Study:
    """Load the study in a folder, with the replications that have finished so far.

    The study may still be running. Loading needs no model, and executes nothing in the folder.

    Args:
        path: the folder that the study was given as ``out``.

    Returns:
        A ``Recovery``, ``Calibration``, ``Design`` or ``ModelRecovery``.

    Examples:
        >>> fp.recover(fp.Prototype(), n=20, seed=1, workers=1, out="sweep")
        >>> fp.load_study("sweep").summary()
    """
    folder = Folder(path)
    if (record := folder.manifest()) is None:
        raise InputError(f"{path} holds no study. Name a folder that a study was given as out.")
    if record["kind"] not in _RESULTS:
        raise InputError(f"{path} holds a study of kind {record['kind']!r}. Upgrade fastproto.")
    table = ReplicationTable(record["columns"], len(record["conditions"]), record["n"])
    folder.read_into(table)
    return _RESULTS[record["kind"]](record, table)
