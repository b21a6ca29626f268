"""Joint dictionary learning."""

from xmodal.baselines._sparse_coding import DictionaryModel


class JDL(DictionaryModel):
    """Joint dictionary learning, after Yang et al. (2010): one sparse code serves every view.

    Unsupervised, for two or more views. One dictionary is learned on the views side by side, and
    a new row is coded against its own view's part of it.

    Parameters
    ----------
    n_components : int, optional
        The number of atoms. By default the smallest rank of a view, up to 32.
    alpha : float, default 0.02
        The penalty on ‖code‖₁. Rows have length 1, so it does not depend on the features' scale.
    l2 : float, default 3
        The penalty on ‖code‖² when a new row is coded. With 0 that is a plain lasso.
    ridge : "auto", float, one float per view or None, default "auto"
        Each view is whitened with this ridge, as in `CCA`. With None it is not whitened.
    standardize : bool or "soft", default "soft"
        Give every feature unit variance. "soft" holds back those of low variance, like rare tags.
    max_iter : int, default 30
        The maximum number of rounds.
    tol : float, default 1e-3
        Training stops when a round gains less than this share of the objective.
    max_samples : int or None, default 50,000
        The maximum number of pairs, drawn at random, from which atoms are learned.
    random_state : int or None, default 0
        The seed. One seed gives one result.
    n_threads : int, optional
        By default, all the cores that the process may use.
    verbose : bool, optional
        Show progress. By default, only for long work on a terminal.

    Attributes
    ----------
    means_, weights_ : list of arrays, one per view
        A row x is coded as ``(x − mean) @ weights``, scaled to length 1.
    dictionaries_ : list of arrays, one per view
        The atoms, as rows in those coordinates.
    n_components_ : int
        The width of the embeddings.

    Notes
    -----
    The published method was made for image synthesis. For retrieval, the defaults whiten the views
    and give nearly dense, strongly shrunk codes. Sparser codes retrieved worse on most of the data
    sets.
    """
