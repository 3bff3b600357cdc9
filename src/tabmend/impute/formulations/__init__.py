"""Imputation of the ingredient amounts of formulations.

The observed amounts of a row and its total determine how much is missing; the model predicts how that amount is
distributed over the missing cells. A denoising autoencoder, the nearest rows and the other rows of the same group each
provide features for every missing cell, and the fraction network combines them. Both networks train on observed amounts
that are masked according to the table's own missingness. `imputer.IngredientImputer` is the entry point.

Terms used throughout the package:

fraction
    An amount divided by its row's total. A composition is a row of fractions, with NaN for a missing value.
residual total
    1 minus the sum of a row's observed fractions. A row is closed if this is about 0.
proportion
    A fraction divided by its row's residual total.
used
    An ingredient is used in a row if its amount is positive. A missing cell is known-used if only the amount is
    unknown, as in "contains talc".
group
    The rows of one source, such as an article. A missing cell is group-wide if no row of its group has an amount for
    that ingredient.
series
    Up to 16 rows of a group. If they have group-wide missing cells, they are imputed jointly.
holdout unit
    The rows that cross-validation holds out together: a group, or a single row.
self index
    The row of the neighbor index that a query row is, or is a masked copy of; -1 if there is none. It is excluded from
    the query's neighbors, since it would reveal the masked values.
"""
