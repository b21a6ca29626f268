"""Every number by which held-out evidence is gathered and judged.

A group is a set of rows that share an item, such as a photo with its captions. Groups, not rows,
are the independent samples.
"""

#: With fewer groups than this, held-out ones could tell nothing, and there are no folds.
MIN_GROUPS = 20
#: A fold holds out one of this many equal parts.
N_FOLDS = 5
#: Folds are added until they hold out this many groups in all.
ENOUGH_GROUPS = 500
#: The most groups that one fold holds out, and the most rows of theirs that are scored.
FOLD_GROUPS, FOLD_ROWS = 1000, 5000
#: A fold of unseen labels holds out one of this many equal parts of the labels.
N_LABEL_FOLDS = 3

#: Differences in a mean score below this are rounding.
TIE = 1e-4
#: The standard errors of gain that settle a setting, such as a ridge, where a mistake costs little.
LIKELY = 0.5
#: The standard errors of gain that it takes to replace one model by another.
CLEAR = 1.0
#: The standard errors that it takes to change a space that works already, and the numbers of
#: held-out groups at which they apply.
SURE, SURE_GROUPS = (2.5, 1.5), (50, 400)
#: The standard errors that a gain needs if it is the best of many tries on the same groups.
BEST_OF_MANY = 3.0
