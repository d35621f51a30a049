"""What the commands and the experiments measure. A measure is one file, and a line here."""

from .accuracy import Accuracy
from .band import Band
from .base import Measure
from .baseline import Baseline
from .ceiling import Ceiling
from .certificates import Certificates
from .critics import Critics
from .curve import Curve
from .drift import Drift
from .features import Features
from .floor import Floor
from .glance import Glance
from .headline import Headline
from .indexes import Indexes
from .linear import Linear
from .retained import Retained
from .search import Search
from .smoothing import Smoothing

# In the order in which they run and are reported: what users ask first, and then by cost.
MEASURES: tuple[Measure, ...] = (
    Glance(),
    Curve(),
    Search(),
    Headline(),
    Accuracy(),
    Certificates(),
    Smoothing(),
    Linear(),
    Ceiling(),
    Drift(),
    Indexes(),
    Band(),
    Floor(),
    Retained(),
    Baseline(),
    Critics(),
    Features(),
)
