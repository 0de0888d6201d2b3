from .change.mmd import MMDTest, mmd_test
from .change.tokens import Divergence, divergence
from .comparing.comparison import Comparison
from .comparing.comparisons import Comparisons
from .comparing.many import compare_many
from .comparing.paired import compare, interaction
from .errors import InputError
from .figures.canvas import save_figure
from .inference.looks import plan_looks
from .planning.sizes import least_items
from .raters.summary import Agreement, agreement

__all__ = [
    "Agreement",
    "Comparison",
    "Comparisons",
    "Divergence",
    "InputError",
    "MMDTest",
    "agreement",
    "compare",
    "compare_many",
    "divergence",
    "interaction",
    "least_items",
    "mmd_test",
    "plan_looks",
    "save_figure",
]
