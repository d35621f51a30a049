"""What the commands and the experiments measure. A measure is one file, and a line here."""

from .accuracy import Accuracy
from .band import Band
from .base import Measure
from .baseline import Baseline
from .ceiling import Ceiling
from .certificates import Certificates
from .critics import Critics
from .drift import Drift
from .features import Features
from .floor import Floor
from .retained import Retained

# In the order in which they run and are reported.
MEASURES: tuple[Measure, ...] = (
    Accuracy(),
    Certificates(),
    Band(),
    Floor(),
    Ceiling(),
    Retained(),
    Critics(),
    Features(),
    Drift(),
    Baseline(),
)
