from .data.reader import read_trials as read_trials
from .data.task import Task as Task
from .data.trials import Trials as Trials
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import InputError as InputError
from .inference.fitting import fit as fit
from .inference.result import Fit as Fit
from .inference.storage import load as load
from .models.learner import Learner as Learner
from .models.model import Model as Model
from .models.parameters import Parameter as Parameter
from .models.priors import LKJ as LKJ
from .models.priors import Beta as Beta
from .models.priors import Dirichlet as Dirichlet
from .models.priors import Exponential as Exponential
from .models.priors import HalfNormal as HalfNormal
from .models.priors import Normal as Normal
from .models.prototype import Prototype as Prototype
from .models.simulation import simulate as simulate

__version__: str
