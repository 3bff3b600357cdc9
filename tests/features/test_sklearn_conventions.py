import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabmend import Embedder, StackedClassifier, StackedRegressor


@parametrize_with_checks(
    [
        Embedder(epochs=2),
        StackedClassifier(epochs=20, pretrain_epochs=1, members=1, hidden=(32,)),
        StackedRegressor(epochs=1, pretrain_epochs=0, members=1, hidden=(4,)),
    ]
)
def test_estimator_passes_sklearn_check(estimator, check, set_regression_budgets):
    set_regression_budgets(
        {"forest_tree_count": 2, "boosting_tree_count": 2, "kernel_step_count": 1, "max_kernel_rows": 50},
        {"forest_tree_count": 5, "boosting_tree_count": 5, "kernel_step_count": 2, "max_kernel_rows": 200},
    )
    check(estimator)


@pytest.mark.parametrize("estimator_class", [Embedder, StackedClassifier, StackedRegressor])
def test_docstring_lists_every_parameter_before_the_examples(estimator_class):
    lines = estimator_class.__doc__.splitlines()
    assert set(estimator_class().get_params()) <= set(lines[lines.index("Parameters") : lines.index("Examples")])
