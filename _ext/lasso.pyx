"""Many lasso problems that share one Gram matrix."""

from cython cimport floating


def descend(const floating[:, ::1] gram, floating[:, ::1] pull, floating[:, ::1] codes, floating threshold, double tol):
    cdef Py_ssize_t n = codes.shape[0], K = codes.shape[1], i, j, k, sweep
    cdef floating z, new, step, fall, total
    with nogil:
        for i in range(n):
            total = 0
            for sweep in range(1000):
                fall = 0
                for k in range(K):
                    if gram[k, k] > 0:
                        z = pull[i, k] + gram[k, k] * codes[i, k]
                        new = (z - min(max(z, -threshold), threshold)) / gram[k, k]
                        step = new - codes[i, k]
                        total = max(total, new * new * gram[k, k])
                        if step != 0:
                            codes[i, k] = new
                            fall = max(fall, step * step * gram[k, k])
                            for j in range(K):
                                pull[i, j] -= step * gram[k, j]
                if fall <= tol * tol * total:
                    break
