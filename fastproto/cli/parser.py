"""The commands and their flags. Nothing numerical is imported here.

A flag has the name of the Python option that it sets. One that is not given is absent from the
parsed arguments, so every default stands once, in the function that takes it.
"""

import argparse
import re
from collections.abc import Callable
from typing import Any

import fastproto
from fastproto.cli import values as v

type Flags = dict[str, dict[str, Any]]


def flag(option: str) -> str:
    """The flag of a Python option: ``--no-feedback-where`` for ``no_feedback_where``."""
    return f"--{option.replace('_', '-')}"


def with_flags(args: argparse.Namespace, message: str) -> str:
    """A message of the library's, as it is, and below it the flags for the options that it names.

    Messages are written for Python, and may quote the user's own text, so they are never reworded.
    A flag in use is listed with the rest, since the way out may be to change it.
    """
    named = [name for name in args.flags if f" {name}=" in f" {message}"]
    if all(name in args for name in named):
        return message
    return f"{message}\nOn the command line: {'; '.join(args.flags[name] for name in named)}"


def _usage(option: str, settings: dict[str, Any]) -> str:
    """A flag with the form of its value, such as ``--pooling none|partial``."""
    value = "|".join(settings.get("choices", ())) or settings.get("metavar", "")
    return f"{flag(option)} {value}".strip()


def _flag(help: str, kind: Callable[[str], Any] = str, metavar: str = "N") -> dict[str, Any]:
    action = v.Merge if kind in v.MERGED else v.Once
    return {"help": help, "type": kind, "metavar": metavar, "action": action}


def _switch(help: str) -> dict[str, Any]:
    return {"help": help, "action": "store_true"}


def _choice(help: str, *choices: str) -> dict[str, Any]:
    return {"help": help, "choices": choices, "action": v.Once}


def _column(help: str) -> dict[str, Any]:
    return _flag(help, str, "COLUMN")


def _columns(help: str) -> dict[str, Any]:
    return _flag(help, v.names, "COLUMNS")


def _values(help: str) -> dict[str, Any]:
    return _flag(help, v.assignments, "NAME=X")


_STANDARDIZE: Flags = {
    "standardize": {
        "help": "put features, rewards and times on the priors' scales (default: yes)",
        "action": argparse.BooleanOptionalAction,
    }
}
TRIALS: Flags = {
    "features": _columns("the numbers or words that describe the stimulus"),
    "nominal": _columns("those features whose numbers are only labels"),
    "feedback": _column("the category shown as correct"),
    "correct": _column("or, with two categories, whether the response was right"),
    "category": _column("the true category, for accuracy, if the feedback could be false"),
    "minimal_feedback": _switch("people were told only right or wrong"),
    "response": _column("the category chosen"),
    "reward": _column("what the choice paid"),
    "loss": _column("losses, with either sign, which are taken off the reward"),
    "outcomes": _flag("what each option would have paid", v.names_or_pairs, "[OPTION=]COLUMNS"),
    "subject": _columns("what identifies a person (default: each file is one)"),
    "trial": _column("the order of the trials (default: row order)"),
    "series": _columns("problems, in each of which learning starts afresh"),
    "restart_where": _flag("rows on which learning starts afresh", str, "FILTER"),
    "restart_on_change": _columns("where this changes, learning starts afresh"),
    "block": _columns("blocks, across which learning goes on"),
    "confidence": _column("ratings"),
    "rt": _column("response times"),
    "levels": _flag("the rating scale, lowest first", v.names, "LABELS"),
    "bins": _flag("group ratings into so many levels (default: 11, for sliders)", v.count),
    "deadline": _flag("the time after which a trial ended unanswered", float, "X"),
    "categories": _flag("the categories (default: those given as feedback)", v.names, "LABELS"),
    "derive": _flag(
        "new columns, such as 'phase=trial//300,arms=image[0]'", v.expressions, "NAME=EXPRESSION"
    ),
    "where": _flag("keep these rows, such as 'trial < 300'", str, "FILTER"),
    "score_where": _flag("score only these rows; the others still teach", str, "FILTER"),
    "no_feedback_where": _flag("rows that list a category but did not show it", str, "FILTER"),
    "swap_responses_where": _flag("rows on which the two keys were exchanged", str, "FILTER"),
    "missing": _flag("codes for no value: -10,none, or rt=0", v.names_or_lists, "[COLUMN=]CODES"),
    "fill": _flag("what empty cells mean, such as key=no-go", v.renamings, "COLUMN=VALUE"),
    "other_responses": _choice("what a response that is no category is", "error", "missing"),
    "trust": _columns("what is right, though its values look like a mistake"),
    "stimuli": _flag("a table of the features of each stimulus name", str, "FILE"),
    "stimulus": _column("the stimulus names"),
    "subject_table": _flag("a table of further columns, with a row for each subject", str, "FILE"),
    "subject_key": _columns("what identifies a person there (default: as --subject)"),
    "scale": _flag("take the scales of features, rewards and times from a saved fit", str, "FIT"),
    "columns": _flag("names for the columns of a file without a header", v.names, "NAMES"),
    "sheet": _flag("the sheets of a workbook", v.names, "NAMES"),
    "decimal": _flag("the decimal mark, where the numbers do not show it", str, "MARK"),
    "encoding": _flag("of text files (default: utf-8)", str, "NAME"),
    **_STANDARDIZE,
}
MODEL: Flags = {
    "attention": _switch("fit a weight for each feature; --attention=chapter leaves out the F"),
    "lapse": _switch("fit the share of guesses"),
    "temperature": _switch("fit how random the choices are"),
    "bias": _switch("fit a bias for each category"),
    "priors": _flag("such as 'log_r=Normal(0,2)', or chapter", v.priors, "NAME=PRIOR"),
    "fixed": _values("hold parameters, such as q=0"),
    "sphericity": _switch("assume that people differ equally in every pair of conditions"),
    "depends_on": _flag(
        "vary within a subject, such as 'log_r=session*load'; session alone varies all",
        v.dependencies,
        "[NAME=]COLUMNS",
    ),
    "filter": _choice("the prototype learner's Kalman filter", "auto", "2x2"),
    "noise_shape": _flag("a number, or a 2x2 matrix by rows", v.matrix, "X"),
    "drift_shape": _flag("likewise", v.matrix, "X"),
    "start_covariance": _flag("likewise, or fit", v.matrix_or_fit, "X"),
    "start_mean": _flag("one number, or one for each feature", v.numbers, "X"),
    "similarity": _choice("how the exemplar model pools a category's similarities", "sum", "mean"),
    "metric": _choice("its distance", "cityblock", "euclidean"),
    "asymmetric": _switch("rescorla_wagner: fit separate rates for gains and losses"),
    "forgetting": _switch("fit how fast its unchosen values decay"),
    "perseveration": _switch("fit its tendency to repeat the last choice"),
    "components": _flag(
        "for --model mixture or switching: its learners, such as rule=bound,exemplar+attention",
        v.parts,
        "MODELS",
    ),
    "one_way": _switch("for --model switching: only ever move on to the next component"),
    "learner": _flag("for --model confidence: the model of the choices", str, "NAME"),
    "driven_by": _flag(
        "what drives its ratings and times, such as logit, or confidence=logit,rt=entropy",
        v.name_or_names,
        "[MARGIN=]NAME",
    ),
    "link": _choice("of the ratings", "logit", "probit"),
    "rt_margin": _choice("of the times", "lognormal", "shifted_lognormal", "normal"),
    "contaminants": _switch("fit the share of times that are fast guesses or lapses"),
    "binary": _choice("add a binary margin", "choice", "accuracy"),
    "margins": _flag("among confidence, rt and binary (default: all there are)", v.names, "NAMES"),
    "contrasts": _choice("the coding of groups; 0.2.0 had weighted", "orthonormal", "weighted"),
    "predictors": _flag(
        "what shifts the margins: 'contrast*block', or by margin: rt=site",
        v.names_or_lists,
        "COLUMNS",
    ),
}
_NAMES = (
    "prototype, exemplar, delta, alcove, sustain, rescorla_wagner, bound, guessing, confidence or "
    "FILE.py"
)
_MODEL_NAME: Flags = {
    "model": _flag(
        f"{_NAMES} (default: prototype); add options as in bound+features=x", str, "NAME"
    )
}
_MODEL_NAMES: Flags = {
    "models": _flag(
        f"rivals among {_NAMES}, each with any label and options of its own, such as "
        "'exemplar+attention,still=prototype+fixed=q=0,bound+features=(x,y)'",
        v.parts,
        "NAMES",
    )
}
TASK: Flags = {
    "task": _choice(
        "(default: kruschke)",
        "kruschke",
        "filtration",
        *(f"shepard{i + 1}" for i in range(6)),
        "five_four",
    ),
    "scenario": _flag("static (the default), contingent_shift or drift", v.names, "NAMES"),
    "blocks": _flag("how often each stimulus is shown (default: 8)", v.counts),
    "trials": _flag("or the length in trials (default without stimuli: 500)", v.counts),
    "streak": _flag("correct responses before a shift (default: 8)", v.count),
    "drift_sd": _flag("the step of the drifting centres (default: 0.05)", float, "X"),
    "shuffle": {"help": "each block (default: yes)", "action": argparse.BooleanOptionalAction},
    "minimal_feedback": _switch("say only right or wrong"),
    "validity": _flag("how often feedback is true: a chance, or a column", v.number_or_name, "X"),
    "bandit": _values("options and their chances of a win, such as A=0.8,B=0.2"),
    "win": _flag("what its wins pay (default: 1)", float, "X"),
    "loss": _flag("what its losses pay (default: 0)", float, "X"),
    "sd": _flag("or the noise around its options' mean rewards", float, "X"),
    "reverse_every": _flag("trials after which its payoffs move on by one option", v.count),
    "stimuli": _flag("your own table of stimuli", str, "FILE"),
    "features": _columns("its features"),
    "nominal": _columns("those of them whose numbers are only labels"),
    "category": _column("its categories"),
    "frequency": _column("how often each of its stimuli comes in a block"),
    **_STANDARDIZE,
}
_TASK = TASK | {
    "on": _flag("in place of a task, the trials of this saved fit", str, "FIT"),
    "levels": _flag(
        "the rating scale: a count, or labels (default: 3)", v.count_or_names, "LEVELS"
    ),
    "deadline": _flag("the time after which a trial ends unanswered", float, "X"),
}
_POOLING: Flags = {
    "pooling": _choice(
        "fit subjects apart, as one population, or with one set of values",
        "none",
        "partial",
        "complete",
    )
}
STRUCTURE: Flags = {
    "correlated": _flag("parameters that covary over subjects, or all", v.all_or_names, "NAMES"),
    "shared": _flag("parameters with one value for everyone", v.names, "NAMES"),
    "reliability": _column("sessions, between which each parameter is correlated"),
}
POPULATION = (
    _POOLING
    | STRUCTURE
    | {
        "covariates": _flag(
            "what shifts the population's means: age,group, or by parameter: log_r=age",
            v.names_or_lists,
            "[NAME=]COLUMNS",
        )
    }
)
_SAMPLING: Flags = {
    "sampler": _choice("(default: auto)", "auto", "importance", "emcee", "gibbs", "nuts", "stan"),
    "draws": _flag("posterior draws to keep", v.count),
}
FITTING = POPULATION | _SAMPLING
_ROUNDS = _SAMPLING | {
    "n": _flag("rounds; a larger number extends a finished study", v.count),
    "scheduler": _flag("run on this Dask scheduler", str, "ADDRESS"),
}
_POPULATIONS = POPULATION | {"subjects": _flag("of each population (default: 10)", v.count)}
_ESTIMATION = _POPULATIONS | {
    "fit_model": _flag("the model to fit, if not the one that generates", str, "NAME")
}
_TRUTH: Flags = {
    "params": _values("true values, such as r=2,q=0.1; the rest come from the prior"),
    "effect": _values("a difference between two groups, such as log_r=0.5"),
}
_GRID: Flags = {
    "grid": _values("values to cross, such as r=0.5,1.5,q=0.02,0.6 (default: the prior)")
}
_SWEEP: Flags = _GRID | {
    "repeats": _flag("in place of --n, the rounds at each point of the grid", v.count),
    "by": _flag(
        "summarise each cell of these true values, and map the first two", v.names, "NAMES"
    ),
    "bins": _flag("of the values in --by (default: 5, unless on the grid)", v.count),
    "statistic": _flag("add maps of these to the report, such as bias,coverage", v.names, "NAMES"),
    "natural_scale": _switch("add a figure of r in place of log_r to the report"),
}
_SEED: Flags = {"seed": _flag("the same seed gives the same result", int)}
_BY: Flags = {"by": _columns("split the report's predictive check by these")}
_IMPORT: Flags = {
    "import": _flag("run these first, as they define your own models", v.names, "FILE.py")
}
_OUTPUT: Flags = {
    "out": _flag("the folder for the results (default: fastproto-COMMAND)", str, "DIR"),
    "overwrite": _switch("replace a result that is there"),
    "no_report": _switch("do not write report.html"),
    "workers": _flag("(default: one for each core)", v.count),
    **_SEED,
}
_FEWER_OUTPUTS = {  # of the commands that take no seed
    "stan": ("out", "overwrite"),
    "describe": ("out", "overwrite", "no_report"),
    "report": ("out", "overwrite", "workers"),
}
_TABLES = "CSV, TSV, xlsx, parquet, JSON, .rds or .RData"
_FILES = {  # how many a command takes, and of what
    "describe": ("+", _TABLES),
    "report": ("+", "saved fits and study folders, each with any label, as in pilot=fit.nc"),
    "simulate": ("*", "a saved fit, to simulate new people from its population"),
    "fit": ("+", _TABLES),
    "reliability": ("+", _TABLES),
    "holdout": ("+", f"the trials of new people: {_TABLES}"),
    "compare": ("+", f"saved fits or, with --models, trials: {_TABLES}"),
    "classify": ("+", _TABLES),
    "crosscheck": ("+", _TABLES),
    "stan": ("*", f"trials, for which data.json is written too: {_TABLES}"),
    "recover": ("*", "a saved fit, for its estimates and trials; or several, to tell apart"),
    "design": ("*", "a pilot's saved fit, for its estimates and trials"),
}

# Each command's module, its purpose, and its groups of flags.
_COMMANDS: dict[str, tuple[str, str, dict[str, Flags]]] = {
    "demo": ("demo", "a predictive check, a fit and a recovery sweep, with figures", {}),
    "simulate": (
        "simulation",
        "simulate agents on a task",
        {
            "agents": {"n": _flag("how many (default: 1)", v.count)}
            | _POOLING
            | STRUCTURE
            | _TRUTH,
            "task": _TASK,
            "model": _MODEL_NAME | MODEL,
        },
    ),
    "prior": (
        "simulation",
        "what do the priors expect, and how does behaviour depend on the parameters?",
        {
            "agents": {"n": _flag("in each case (default: 500)", v.count)} | _GRID,
            "task": _TASK,
            "model": _MODEL_NAME | _MODEL_NAMES | MODEL,
        },
    ),
    "describe": (
        "reports",
        "draw the raw learning curves, ratings and times, before any fit",
        {"trials": TRIALS, "figure": {"by": _columns("draw a line for each group of these")}},
    ),
    "report": (
        "reports",
        "put saved fits and studies on one page",
        {"page": {"title": _flag("its heading", str, "TEXT")} | _BY | _IMPORT},
    ),
    "fit": (
        "fits",
        "fit a model to trials",
        {
            "trials": TRIALS,
            "model": _MODEL_NAME | MODEL,
            "fitting": FITTING
            | {
                "lfo": _switch("also score by leave-future-out, into lfo.csv"),
                "regressors": _switch("also write the model's state by trial, into regressors.csv"),
            }
            | _BY,
        },
    ),
    "reliability": (
        "fits",
        "how stable is each parameter between sessions?",
        {
            "trials": TRIALS,
            "model": _MODEL_NAME | MODEL,
            "fitting": {"by": _column("the sessions (default: session)")}
            | {name: x for name, x in FITTING.items() if name not in ("pooling", "reliability")},
        },
    ),
    "holdout": (
        "fits",
        "check and score new people against a fitted population",
        {
            "population": {
                "fit": _flag("the saved fit", str, "FIT") | {"required": True},
                "min_trials": _flag("trials that are only learned from (default: 16)", v.count),
            }
            | _BY
            | _IMPORT,
            "trials": TRIALS,
        },
    ),
    "compare": (
        "comparisons",
        "compare saved fits, or --models on trials",
        {
            "comparison": {
                "method": _choice(
                    "(default: subjects if a fit is pooled, and otherwise lfo)",
                    "lfo",
                    "loo",
                    "evidence",
                    "subjects",
                ),
                "min_trials": _flag("trials that are only learned from (default: 16)", v.count),
                "exact": _switch("refit before every trial, or without every subject"),
                "by": _columns(
                    "split the report's predictive check by these; with --method evidence, those "
                    "that divide the subjects also give frequencies by group"
                ),
            },
            "trials": TRIALS,
            "model": _MODEL_NAMES | MODEL,
            "fitting": FITTING,
        },
    ),
    "classify": (
        "comparisons",
        "which decision bound, or which of --models, describes each block of each person?",
        {
            "classification": {
                "per": _flag("trials a block, or its columns (default: 100)", v.count_or_names),
                "by": _columns("groups of subjects, each with its own frequencies"),
                "draws": _SAMPLING["draws"],
            },
            "trials": TRIALS,
            "model": _MODEL_NAMES | MODEL,
        },
    ),
    "crosscheck": (
        "fits",
        "check that Stan agrees, on your trials and model",
        {
            "trials": TRIALS,
            "model": _MODEL_NAME | MODEL,
            "fitting": FITTING
            | {
                "subjects": _flag("check only so many, or these labels", str),
                "stan_output": _flag(
                    "the CSV files of your own Stan fit, such as 'chains-*.csv'", str, "FILE"
                )
                | {"nargs": "+"},
                "stan_names": _flag("its names, where they differ", v.renamings, "OURS=THEIRS"),
            },
        },
    ),
    "stan": (
        "fits",
        "write a learner's Stan program",
        {
            "trials": TRIALS,
            "model": _MODEL_NAME | MODEL,
            "program": POPULATION,
        },
    ),
    "recover": (
        "studies",
        "can the parameters be recovered, or --models told apart?",
        {
            "study": _ROUNDS | _ESTIMATION,
            "sweep": _SWEEP,
            "task": _TASK
            | {
                "blocks": _flag("the lengths to try (default: 8)", v.counts),
                "trials": _flag("or the trials of one subject to try", v.counts),
            },
            "model": _MODEL_NAME | _MODEL_NAMES | MODEL,
        },
    ),
    "sbc": (
        "studies",
        "are the posteriors calibrated?",
        {
            "study": _ROUNDS
            | _ESTIMATION
            | {"groups": _switch("split each population in two, and rank the effects too")},
            "task": _TASK,
            "model": _MODEL_NAME | MODEL,
        },
    ),
    "design": (
        "studies",
        "how many blocks and subjects, and which scenario?",
        {
            "study": _ROUNDS
            | POPULATION
            | _TRUTH
            | {
                "subjects": _flag("population sizes to try (default: one subject)", v.counts),
                "precision": _flag("the most a 90%% interval may span: X or NAME=X", v.goals, "X"),
                "power": _flag(
                    "the least chance of detecting an effect: X or NAME=X (default: 0.8)",
                    v.goals,
                    "X",
                ),
            },
            "task": _TASK
            | {
                "blocks": _flag("to try (default: for about 64, 256 and 1024 trials)", v.counts),
                "trials": _flag("or the trials of one subject to try", v.counts),
            },
            "model": _MODEL_NAME | MODEL,
        },
    ),
}


def parse(words: list[str]) -> argparse.Namespace:
    """The options given, with the `command`, its `module`, and the usage of all its `flags`."""
    parser = argparse.ArgumentParser(
        prog="fastproto", description=fastproto.__doc__.splitlines()[0]
    )
    parser.add_argument("--version", action="version", version=f"fastproto {fastproto.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, purpose, groups) in _COMMANDS.items():
        how_many, kinds = _FILES.get(name, ("", ""))
        files = {"+": "FILE... ", "*": "[FILE...] ", "": ""}[how_many]
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}" + "." * (purpose[-1] != "?"),
            epilog="Lists are comma-separated.",
            usage=f"%(prog)s {files}[options]",
            prog=f"fastproto {name}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        sections = groups | {"output": _OUTPUT}
        if "model" in groups:
            sections["model"] = groups["model"] | _IMPORT
        if name in _FEWER_OUTPUTS:
            sections["output"] = {key: _OUTPUT[key] for key in _FEWER_OUTPUTS[name]}
        usages = {x: _usage(x, flags[x]) for flags in sections.values() for x in flags}
        command.set_defaults(module=module, flags=usages)
        if how_many:
            command.add_argument("files", nargs=how_many, metavar="FILE", help=kinds)
        for title, flags in sections.items():
            _add(command.add_argument_group(title), flags)
    args, left = parser.parse_known_args(_join_values(words))
    if left:
        hint = "" if left[0].startswith("-") else ". Lists are comma-separated, without spaces."
        parser.error(f"unrecognized arguments: {' '.join(left)}{hint}")
    return args


def _add(group: Any, flags: Flags) -> None:
    for name, settings in flags.items():
        plural = ["--scenarios"] * (name == "scenario")
        group.add_argument(flag(name), *plural, **settings)
    if "attention" in flags:  # a switch with an optional value would swallow a file name
        hidden = {"action": "store_const", "const": "chapter", "help": argparse.SUPPRESS}
        group.add_argument("--attention=chapter", dest="attention", **hidden)


def _join_values(words: list[str]) -> list[str]:
    """Tie a value to its flag where argparse would not, as in ``--missing -10,99``."""
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        negative = re.fullmatch(r"--[\w-]+", last) and re.match(r"-[\d.]", word)
        if negative or (last, word) == ("--attention", "chapter"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
