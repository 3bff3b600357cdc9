"""StackedClassifier and StackedRegressor, and the evaluation of their predictions."""
