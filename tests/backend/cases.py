"""Synthetic calls of every offloaded routine."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from backend.pivoted_cases import PivotedCases
from backend.schur_cases import SchurCases
from backend.synthetic import marked, options, padded
from support.fortran import Array, Call


class Cases(PivotedCases, SchurCases):
    def gemm(self, ta: str, tb: str, m: int, n: int, k: int, alpha: complex, beta: complex) -> Call:
        a, b = self.general(m, k, ta), self.general(k, n, tb)
        c = self.general(m, n) if beta else self.blank(m, n)
        return self.call(
            "gemm",
            transa=ta,
            transb=tb,
            m=m,
            n=n,
            k=k,
            alpha=self.scalar(alpha),
            a=a,
            b=b,
            beta=self.scalar(beta),
            c=c,
        )

    def level3(self) -> Iterator[Call]:
        m, n, k, alpha = self.n, self.large, self.small, self.scalar(0.7 - 0.2j)
        for ta, tb, beta in options("NTC", "NTC", (0, 1.3 + 0.4j)):
            yield self.gemm(ta, tb, m, n, k, alpha, beta)
        for uplo, ta, tb, beta in options("LU", "NTC", "NT", (0, 0.5 + 1j)):
            inner = n if beta else k
            yield self.call(
                "gemmt",
                uplo=uplo,
                transa=ta,
                transb=tb,
                n=m,
                k=inner,
                alpha=alpha,
                a=self.general(m, inner, ta),
                b=self.general(inner, m, tb),
                beta=self.scalar(beta),
                c=self.triangle(uplo, m) if beta else self.blank(m, m),
            )
        for name, side, uplo in options(("symm", "hemm")[: 1 + self.complex], "LR", "LU"):
            a = self.triangle(uplo, m if side == "L" else n, "H")
            yield self.call(
                name,
                side=side,
                uplo=uplo,
                m=m,
                n=n,
                alpha=alpha,
                a=a,
                b=self.general(m, n),
                beta=self.scalar(0.5j + 2),
                c=self.general(m, n),
            )
        updates = ("syrk", "syr2k", "herk", "her2k")[: 4 if self.complex else 2]
        for name, uplo, plain, beta in options(updates, "LU", (True, False), (0, 0.5 + 1j)):
            hermitian, inner = name[0] == "h", n if beta else k
            trans = "N" if plain else "C" if hermitian else "T"
            a = self.general(m, inner, trans)
            second = self.general(m, inner, trans) if "2" in name else None
            c = self.triangle(uplo, m, "H") if beta else self.blank(m, m)
            yield self.call(
                name,
                uplo=uplo,
                trans=trans,
                n=m,
                k=inner,
                alpha=self.scalar(alpha, name == "herk"),
                a=a,
                b=second,
                beta=self.scalar(beta, hermitian),
                c=c,
            )
        for name, side, uplo, trans, diag in options(("trmm", "trsm"), "LR", "LU", "NTC", "NU"):
            a = self.triangle(uplo, m if side == "L" else n, diag)
            yield self.call(
                name,
                side=side,
                uplo=uplo,
                transa=trans,
                diag=diag,
                m=m,
                n=n,
                alpha=alpha,
                a=a,
                b=self.general(m, n),
            )

    def level2(self) -> Iterator[Call]:
        m, n, alpha = self.n, self.large, self.scalar(0.7 - 0.2j)

        def vector(name: str, length: int, step: int, is_read: bool = True) -> dict[str, Any]:
            entries = marked((length * abs(step), 1), alpha.dtype)[:, 0].copy()
            if is_read:
                entries[:: abs(step)] = self.general(length, 1)[:, 0]
            return {name: entries, f"inc{name}": step}

        for (x, y), beta in options(((1, 1), (-2, 3), (2, -1)), (0, 0.5 + 1j)):
            for trans in "NTC":
                rows, cols = (m, n) if trans == "N" else (n, m)
                first = {"trans": trans, "m": m, "n": n, "alpha": alpha, "a": self.general(m, n)}
                last = {"beta": self.scalar(beta), **vector("y", rows, y, bool(beta))}
                yield self.call("gemv", **first, **vector("x", cols, x), **last)
            for uplo in "LU":
                first = {"uplo": uplo, "n": n, "alpha": alpha, "a": self.triangle(uplo, n, "H")}
                last = {"beta": self.scalar(beta), **vector("y", n, y, bool(beta))}
                name = "hemv" if self.complex else "symv"
                yield self.call(name, **first, **vector("x", n, x), **last)
        for name, uplo, trans, diag, x in options(("trmv", "trsv"), "LU", "NTC", "NU", (1, -2)):
            a = self.triangle(uplo, n, diag)
            yield self.call(name, uplo=uplo, trans=trans, diag=diag, n=n, a=a, **vector("x", n, x))

    def solvers(self) -> Iterator[Call]:
        n, k = self.n, self.small
        yield self.lapack(
            "gesv",
            n=n,
            nrhs=k,
            a=self.conditioned(n, n),
            ipiv=np.zeros(n, np.int32),
            b=self.general(n, k),
        )
        for rows, cols in reversed(self.shapes):
            a = padded(self.conditioned(rows, cols)) if rows == cols else self.general(rows, cols)
            yield self.lapack(
                "getrf", m=rows, n=cols, a=a, ipiv=np.zeros(min(rows, cols), np.int32)
            )
        lu = self.lapack("getrf", m=n, n=n, a=self.conditioned(n, n), ipiv=np.zeros(n, np.int32))
        lu.make()
        for trans in "NTC":
            yield self.lapack(
                "getrs",
                trans=trans,
                n=n,
                nrhs=k,
                a=padded(lu["a"]),
                ipiv=lu["ipiv"],
                b=self.general(n, k),
            )
        yield self.lapack("getri", n=n, a=padded(lu["a"]), ipiv=lu["ipiv"], **self.work())
        for uplo in "LU":
            yield self.lapack("potrf", uplo=uplo, n=n, a=self.triangle(uplo, n, "H"))
            yield self.lapack("potri", uplo=uplo, n=n, a=self.triangle(uplo, n))
            for name in ("posv", "potrs"):
                yield self.lapack(
                    name, uplo=uplo, n=n, nrhs=k, a=self.triangle(uplo, n), b=self.general(n, k)
                )
        for uplo, diag in options("LU", "NU"):
            yield self.lapack("trtri", uplo=uplo, diag=diag, n=n, a=self.triangle(uplo, n, diag))
            for trans in "NTC":
                yield self.lapack(
                    "trtrs",
                    uplo=uplo,
                    trans=trans,
                    diag=diag,
                    n=n,
                    nrhs=k,
                    a=self.triangle(uplo, n, diag),
                    b=self.general(n, k),
                )

    def geqrf(self, m: int, n: int) -> Call:
        return self.lapack(
            "geqrf",
            m=m,
            n=n,
            a=self.general(m, n),
            tau=marked((min(m, n),), self.dtype),
            **self.work(),
        )

    def gelsd(self, a: Array, rcond: float) -> Call:
        (m, n), k = a.shape, 5
        b = self.blank(max(m, n), k)
        b[:m] = self.random(m, k)
        room = 1000 * max(m, n)
        return self.lapack(
            "gelsd",
            m=m,
            n=n,
            nrhs=k,
            a=padded(a),
            b=b,
            s=marked((min(m, n),), self.real),
            rcond=self.real(rcond),
            rank=np.zeros(1, np.int32),
            **self.work(room),
            iwork=np.zeros(room, np.int32),
        )

    def qr(self) -> Iterator[Call]:
        yield from (self.geqrf(*shape) for shape in self.shapes)
        for (rows, cols), nb in options(self.shapes, (1, min(7, self.small), self.small)):
            yield self.lapack(
                "geqrt",
                m=rows,
                n=cols,
                nb=nb,
                a=self.general(rows, cols),
                t=self.blank(nb, min(rows, cols)),
                work=np.zeros(nb * cols, self.dtype),
            )
        m, k = self.large, self.small
        qr = self.geqrf(m, k)
        qr.make()
        for n in (k, m):
            a = self.blank(m, n)
            below = np.tri(m, k, -1, dtype=bool)
            a[:, :k][below] = qr["a"][below]
            yield self.lapack("orgqr/ungqr", m=m, n=n, k=k, a=a, tau=qr["tau"], **self.work())
        for side, trans in options("LR", "N" + self.adjoint):
            rows, cols = (m, self.n) if side == "L" else (self.n, m)
            yield self.lapack(
                "ormqr/unmqr",
                side=side,
                trans=trans,
                m=rows,
                n=cols,
                k=k,
                a=padded(qr["a"]),
                tau=qr["tau"],
                c=self.general(rows, cols),
                **self.work(),
            )
        for (rows, cols), trans in options(self.shapes[1:], "N" + self.adjoint):
            b, given = self.blank(m, 4), rows if trans == "N" else cols
            b[:given] = self.random(given, 4)
            yield self.lapack(
                "gels",
                trans=trans,
                m=rows,
                n=cols,
                nrhs=4,
                a=self.general(rows, cols),
                b=b,
                **self.work(),
            )
        for rows, cols in self.shapes:
            yield self.gelsd(self.conditioned(rows, cols), -1)
            yield self.gelsd(self.random(rows, k // 3) @ self.random(k // 3, cols), 1e-3)

    def eigenproblem(
        self, job: str, jobz: str, uplo: str, chosen: str = "", itype: int = 0
    ) -> Call:
        """`job` ends the routine's name, `chosen` is its range, `itype` makes it generalised."""
        n, stem = self.n, f"{'gv' if itype else 'ev'}{job}"
        args: dict[str, Any] = {
            "itype": itype or None,
            "jobz": jobz,
            "range": chosen or None,
            "uplo": uplo,
            "n": n,
        }
        args |= {
            "a": self.triangle(uplo, n, "H"),
            "b": self.triangle(uplo, n, "H") if itype else None,
        }
        # A gap in the spectrum, for bounds that rounding cannot move an eigenvalue across.
        args["a"][range(5), range(5)] += 20
        if chosen:
            bounds = {"vl": self.real(7), "vu": self.real(99), "il": 2, "iu": 8}
            args |= bounds | {"abstol": self.real(0), "m": np.zeros(1, np.int32)}
        args["w"] = marked((n,), self.real)
        if chosen:
            args["z"] = self.blank(n, {"A": n, "V": 5, "I": 7}[chosen])
        if job == "r":
            args["isuppz"] = np.zeros(2 * n, np.int32)
        args |= self.work(7 * n)
        if job in ("d", "r"):
            args |= {
                "lrwork": -1 if self.complex else None,
                "iwork": np.zeros(1, np.int32),
                "liwork": -1,
            }
        if job == "x":
            args |= {"iwork": np.zeros(5 * n, np.int32), "ifail": np.full(n, -1, np.int32)}
        return self.lapack(f"sy{stem}/he{stem}", **args)

    def symmetric(self) -> Iterator[Call]:
        for jobz, uplo in options("NV", "LU"):
            for job, itype in options(("", "d"), range(4)):
                yield self.eigenproblem(job, jobz, uplo, itype=itype)
            for chosen, (job, itype) in options("AVI", (("r", 0), ("x", 0), ("x", 1))):
                yield self.eigenproblem(job, jobz, uplo, chosen, itype)

    def svd_of(self, a: Array, jobs: str) -> Call:
        """gesdd for one letter, gesvd for two."""
        (m, n), short = a.shape, min(a.shape)
        left, right = list(
            jobs if len(jobs) == 2 else (jobs * 2 if jobs != "O" else "OA" if m >= n else "AO")
        )
        u = self.blank(m, {"A": m, "S": short}.get(left, 1))
        vt = self.blank({"A": n, "S": short}.get(right, 1), n)
        args: dict[str, Any] = {
            "m": m,
            "n": n,
            "a": padded(a),
            "s": marked((short,), self.real),
            "u": u,
            "vt": vt,
        }
        if len(jobs) == 2:
            return self.lapack("gesvd", jobu=left, jobvt=right, **args, **self.work(5 * short))
        return self.lapack(
            "gesdd",
            jobz=jobs,
            **args,
            **self.work(8 * max(m, n) * short),
            iwork=np.zeros(8 * short, np.int32),
        )

    def svd(self) -> Iterator[Call]:
        pairs = ["".join(pair) for pair in options("NSAO", "NSAO") if pair != ("O", "O")]
        for shape, jobs in options(self.shapes, [*"NSAO", *pairs]):
            yield self.svd_of(self.random(*shape), jobs)

    def geev(self, a: Array, jobvr: str, expert: bool = False, jobvl: str = "N") -> Call:
        n = len(a)
        values = {
            name: marked((n,), self.dtype) for name in (["w"] if self.complex else ["wr", "wi"])
        }
        args: dict[str, Any] = {
            "jobvl": jobvl,
            "jobvr": jobvr,
            "sense": "N" if expert else None,
            "n": n,
            "a": padded(a),
        }
        args |= values | {"vl": self.blank(n, n), "vr": self.blank(n, n)}
        if not expert:
            return self.lapack("geev", **args, **self.work(2 * n))
        args |= {name: np.zeros(1, np.int32) for name in ("ilo", "ihi")}
        args |= {name: marked((n,), self.real) for name in ("scale", "abnrm", "rconde", "rcondv")}
        iwork = None if self.complex else np.zeros(2 * n, np.int32)
        return self.lapack("geevx", balanc="B", **args, **self.work(2 * n), iwork=iwork)

    def general_eigen(self) -> Iterator[Call]:
        grading = 2.0 ** self.rng.integers(-8, 8, self.n)
        for jobvr, expert, scale in options("NV", (False, True), (np.ones(self.n), grading)):
            a = self.random(self.n, self.n) * scale / scale[:, None]
            yield self.geev(a.astype(self.dtype), jobvr, expert)

    def everything(self) -> Iterator[Call]:
        groups = (self.level3, self.solvers, self.qr, self.symmetric, self.svd, self.general_eigen)
        more = (
            self.level2,
            self.indefinite,
            self.pivoted,
            self.linpack,
            self.hessenberg,
            self.schur,
            self.sylvester,
        )
        return itertools.chain.from_iterable(group() for group in groups + more)
