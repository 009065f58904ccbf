"""The commands and their flags. Nothing numerical is imported here.

A flag has the name of the Python option that it sets. One that is not given is absent from the
parsed arguments, so every default is defined once, in the function that takes it.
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
    """A library message, followed by the flags for the Python options that it names.

    Messages are written for Python, and may quote the user's own text, so they are never reworded.
    A flag in use is listed with the rest, since the remedy may be to change it.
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
    "nominal": _columns("the features whose numbers are only labels"),
    "feedback": _column("the category shown as correct"),
    "correct": _column(
        "in place of --feedback, with two categories: whether the response was right"
    ),
    "category": _column("the true category, for accuracy, if the feedback could be false"),
    "minimal_feedback": _switch("people were told only right or wrong"),
    "response": _column("the category chosen"),
    "reward": _column("the reward for the choice"),
    "loss": _column("losses, with either sign, to subtract from the reward"),
    "outcomes": _flag("what each option would have paid", v.names_or_pairs, "[OPTION=]COLUMNS"),
    "subject": _columns("the subject's identifier (default: each file is one subject)"),
    "trial": _column("the order of the trials (default: row order)"),
    "series": _columns("separate problems, in each of which learning starts afresh"),
    "restart_where": _flag("rows on which learning starts afresh", str, "FILTER"),
    "restart_on_change": _columns("learning starts afresh wherever these columns change"),
    "block": _columns("blocks, across which learning continues"),
    "confidence": _column("ratings"),
    "rt": _column("response times"),
    "levels": _flag("the rating scale, lowest first", v.names, "LABELS"),
    "bins": _flag("group ratings into this many levels (default: 11, for sliders)", v.count),
    "deadline": _flag("the time after which a trial ended unanswered", float, "X"),
    "categories": _flag("the categories (default: those given as feedback)", v.names, "LABELS"),
    "derive": _flag(
        "new columns, such as 'phase=trial//300,arms=image[0]'", v.expressions, "NAME=EXPRESSION"
    ),
    "where": _flag("keep these rows, such as 'trial < 300'", str, "FILTER"),
    "score_where": _flag("score only these rows; the model still learns from all", str, "FILTER"),
    "no_feedback_where": _flag("rows that list a category but did not show it", str, "FILTER"),
    "swap_responses_where": _flag("rows on which the two keys were exchanged", str, "FILTER"),
    "missing": _flag("missing-value codes: -10,none, or rt=0", v.names_or_lists, "[COLUMN=]CODES"),
    "fill": _flag("what empty cells mean, such as key=no-go", v.renamings, "COLUMN=VALUE"),
    "other_responses": _choice(
        "how to treat a response that is not a category", "error", "missing"
    ),
    "trust": _columns("columns to accept although their values look like a mistake"),
    "stimuli": _flag("a table of the features of each stimulus name", str, "FILE"),
    "stimulus": _column("the stimulus names"),
    "subject_table": _flag("a table of further columns, with a row for each subject", str, "FILE"),
    "subject_key": _columns("the subject's identifier in that table (default: as --subject)"),
    "scale": _flag("take the scales of features, rewards and times from a saved fit", str, "FIT"),
    "columns": _flag("names for the columns of a file without a header", v.names, "NAMES"),
    "sheet": _flag("the sheets of a workbook", v.names, "NAMES"),
    "decimal": _flag("the decimal mark, where the numbers do not show it", str, "MARK"),
    "encoding": _flag("the encoding of text files (default: utf-8)", str, "NAME"),
    **_STANDARDIZE,
}
MODEL: Flags = {
    "attention": _switch("fit a weight for each feature; --attention=chapter omits the factor F"),
    "lapse": _switch("fit the proportion of random guesses"),
    "temperature": _switch("fit the softmax temperature"),
    "bias": _switch("fit a bias for each category"),
    "priors": _flag("priors, such as 'log_r=Normal(0,2)', or chapter", v.priors, "NAME=PRIOR"),
    "fixed": _values("fix parameters at given values, such as q=0"),
    "sphericity": _switch("assume that people differ equally in every pair of conditions"),
    "depends_on": _flag(
        "within-subject effects, such as 'log_r=session*load'; a column alone affects all",
        v.dependencies,
        "[NAME=]COLUMNS",
    ),
    "filter": _choice("the prototype learner's Kalman filter", "auto", "2x2"),
    "noise_shape": _flag(
        "the noise covariance's shape: a number, or a 2x2 matrix by rows", v.matrix, "X"
    ),
    "drift_shape": _flag("the drift covariance's shape, in the same form", v.matrix, "X"),
    "start_covariance": _flag(
        "the initial covariance, in the same form, or fit", v.matrix_or_fit, "X"
    ),
    "start_mean": _flag("the initial prototypes: one number, or one per feature", v.numbers, "X"),
    "similarity": _choice("how the exemplar model pools a category's similarities", "sum", "mean"),
    "metric": _choice("the exemplar model's distance metric", "cityblock", "euclidean"),
    "asymmetric": _switch("rescorla_wagner: fit separate rates for gains and losses"),
    "forgetting": _switch("rescorla_wagner: fit how fast the unchosen values decay"),
    "perseveration": _switch("rescorla_wagner: fit the tendency to repeat the last choice"),
    "components": _flag(
        "for --model mixture or switching: its learners, such as rule=bound,exemplar+attention",
        v.parts,
        "MODELS",
    ),
    "one_way": _switch("for --model switching: only ever move on to the next component"),
    "learner": _flag("for --model confidence: the model of the choices", str, "NAME"),
    "driven_by": _flag(
        "the predictor of ratings and times, such as logit, or confidence=logit,rt=entropy",
        v.name_or_names,
        "[MARGIN=]NAME",
    ),
    "link": _choice("the link function of the ratings", "logit", "probit"),
    "rt_margin": _choice(
        "the distribution of the response times", "lognormal", "shifted_lognormal", "normal"
    ),
    "contaminants": _switch("fit the proportion of times that are fast guesses or lapses"),
    "binary": _choice("add a binary margin", "choice", "accuracy"),
    "margins": _flag(
        "which of confidence, rt and binary to model (default: all present)", v.names, "NAMES"
    ),
    "contrasts": _choice("the coding of groups; 0.2.0 had weighted", "orthonormal", "weighted"),
    "predictors": _flag(
        "predictors of the margins: 'contrast*block', or by margin: rt=site",
        v.names_or_lists,
        "COLUMNS",
    ),
}
_NAMES = (
    "prototype, exemplar, delta, alcove, sustain, rescorla_wagner, bound, guessing, mixture, "
    "switching, confidence or FILE.py"
)
_MODEL_NAME: Flags = {
    "model": _flag(
        f"{_NAMES} (default: prototype); add options as in bound+features=x", str, "NAME"
    )
}
_MODEL_NAMES: Flags = {
    "models": _flag(
        f"several of {_NAMES}, each with any label and options of its own, such as "
        "'exemplar+attention,still=prototype+fixed=q=0,bound+features=(x,y)'",
        v.parts,
        "NAMES",
    )
}
TASK: Flags = {
    "task": _choice(
        "a built-in task (default: kruschke)",
        "kruschke",
        "filtration",
        *(f"shepard{i + 1}" for i in range(6)),
        "five_four",
    ),
    "scenario": _flag("static (the default), contingent_shift or drift", v.names, "NAMES"),
    "blocks": _flag("how often each stimulus is shown (default: 8)", v.counts),
    "trials": _flag("in place of --blocks, the length (default without stimuli: 500)", v.counts),
    "streak": _flag("correct responses before a shift (default: 8)", v.count),
    "drift_sd": _flag("the SD of each step of the drifting centres (default: 0.05)", float, "X"),
    "shuffle": {
        "help": "shuffle each block (default: yes)",
        "action": argparse.BooleanOptionalAction,
    },
    "minimal_feedback": _switch("say only right or wrong"),
    "validity": _flag("the probability of true feedback, or its column", v.number_or_name, "X"),
    "bandit": _values("options and their probabilities of a win, such as A=0.8,B=0.2"),
    "win": _flag("for --bandit: the reward for a win (default: 1)", float, "X"),
    "loss": _flag("for --bandit: the reward for a loss (default: 0)", float, "X"),
    "sd": _flag("for --bandit: read its values as mean rewards, with this SD", float, "X"),
    "reverse_every": _flag("for --bandit: rotate the payoffs after this many trials", v.count),
    "stimuli": _flag("your own table of stimuli", str, "FILE"),
    "features": _columns("for --stimuli: the features"),
    "nominal": _columns("for --stimuli: the features whose numbers are only labels"),
    "category": _column("for --stimuli: the categories"),
    "frequency": _column("for --stimuli: how often each stimulus is shown in a block"),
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
        "fit subjects separately, as one population, or with one set of values",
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
            "predictors of the population means: age,group, or by parameter: log_r=age",
            v.names_or_lists,
            "[NAME=]COLUMNS",
        )
    }
)
_SAMPLING: Flags = {
    "sampler": _choice(
        "the sampler (default: auto)", "auto", "importance", "smc", "emcee", "gibbs", "nuts", "stan"
    ),
    "draws": _flag("posterior draws to keep", v.count),
}
FITTING = POPULATION | _SAMPLING
_STUDY = _SAMPLING | {
    "n": _flag("the number of replications; a larger one extends a finished study", v.count),
    "scheduler": _flag("run on this Dask scheduler", str, "ADDRESS"),
}
_POPULATIONS = POPULATION | {
    "subjects": _flag("the size of each population (default: 10)", v.count)
}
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
    "repeats": _flag("in place of --n, the replications at each grid point", v.count),
    "by": _flag(
        "summarise each cell of these true values, and map the first two", v.names, "NAMES"
    ),
    "bins": _flag("bins for each value in --by (default: 5, unless on the grid)", v.count),
    "statistic": _flag("add maps of these to the report, such as bias,coverage", v.names, "NAMES"),
    "natural_scale": _switch("add a figure of r in place of log_r to the report"),
}
_TRIALS_TO_TRY = _flag("in place of --blocks, the lengths to try in one subject's trials", v.counts)
_SEED: Flags = {"seed": _flag("the same seed gives the same result", int)}
_BY: Flags = {"by": _columns("split the report's predictive check by these")}
_MIN_TRIALS: Flags = {
    "min_trials": _flag("initial trials that are not scored (default: 16)", v.count)
}
_IMPORT: Flags = {
    "import": _flag("run these first, as they define your own models", v.names, "FILE.py")
}
_OUTPUT: Flags = {
    "out": _flag("the folder for the results (default: fastproto-COMMAND)", str, "DIR"),
    "overwrite": _switch("replace a result that is there"),
    "no_report": _switch("do not write report.html"),
    "workers": _flag("threads or processes to use (default: one for each core)", v.count),
    **_SEED,
}
_FEWER_OUTPUTS = {  # of the commands that take no seed
    "stan": ("out", "overwrite"),
    "describe": ("out", "overwrite", "no_report"),
    "report": ("out", "overwrite", "workers"),
}
_TABLES = "CSV, TSV, xlsx, parquet, JSON, .rds or .RData"
_FILES = {  # the number of positional arguments that each command takes, and their help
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
            "agents": {"n": _flag("the number of agents (default: 1)", v.count)}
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
            "agents": {"n": _flag("the number of agents in each case (default: 500)", v.count)}
            | _GRID,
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
        {"page": {"title": _flag("the page's heading", str, "TEXT")} | _BY | _IMPORT},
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
            "population": {"fit": _flag("the saved fit", str, "FIT") | {"required": True}}
            | _MIN_TRIALS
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
                    "how to score the models (default: subjects if a fit is pooled, or else lfo)",
                    "lfo",
                    "loo",
                    "evidence",
                    "subjects",
                ),
                **_MIN_TRIALS,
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
                "per": _flag("trials per block, or block columns (default: 100)", v.count_or_names),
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
                "subjects": _flag("check only this many subjects, or those with these labels", str),
                "stan_output": _flag(
                    "the CSV files of your own Stan fit, such as 'chains-*.csv'", str, "FILE"
                )
                | {"nargs": "+"},
                "stan_names": _flag(
                    "your Stan fit's parameter names, where they differ", v.renamings, "OURS=THEIRS"
                ),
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
            "study": _STUDY | _ESTIMATION,
            "sweep": _SWEEP,
            "task": _TASK
            | {
                "blocks": _flag("the lengths to try (default: 8)", v.counts),
                "trials": _TRIALS_TO_TRY,
            },
            "model": _MODEL_NAME | _MODEL_NAMES | MODEL,
        },
    ),
    "sbc": (
        "studies",
        "are the posteriors calibrated?",
        {
            "study": _STUDY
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
            "study": _STUDY
            | POPULATION
            | _TRUTH
            | {
                "subjects": _flag("population sizes to try (default: one subject)", v.counts),
                "precision": _flag("the maximum 90%% interval width: X or NAME=X", v.goals, "X"),
                "power": _flag(
                    "the minimum probability of detecting an effect: X or NAME=X (default: 0.8)",
                    v.goals,
                    "X",
                ),
            },
            "task": _TASK
            | {
                "blocks": _flag("lengths to try (default: about 64, 256, 1024 trials)", v.counts),
                "trials": _TRIALS_TO_TRY,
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
            description=f"{purpose[0].upper()}{purpose[1:]}{'' if purpose.endswith('?') else '.'}",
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
        plural = ["--scenarios"] if name == "scenario" else []
        group.add_argument(flag(name), *plural, **settings)
    if "attention" in flags:  # a switch with an optional value would swallow a file name
        hidden = {"action": "store_const", "const": "chapter", "help": argparse.SUPPRESS}
        group.add_argument("--attention=chapter", dest="attention", **hidden)


def _join_values(words: list[str]) -> list[str]:
    """Attach a value to its flag where argparse would not, as in ``--missing -10,99``."""
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        negative = re.fullmatch(r"--[\w-]+", last) and re.match(r"-[\d.]", word)
        if negative or (last, word) == ("--attention", "chapter"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
