"""The parts of StackedRegressor: its base estimators, stacking weights, prediction intervals and scores."""
