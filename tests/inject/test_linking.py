"""Each caller reaches its own library, with its own arguments, however it was linked."""

import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from inject.helpers import OPENBLAS, PROGRAMS, inject, library, products, stand_in
from support import LIB_DIR, binary, compile_program, environment, require_path, run

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

SOLVE = """if True:
    import numpy as np
    a = np.random.default_rng(0).random((80, 80)) + 80 * np.eye(80)
    print(np.allclose(np.linalg.solve(a, a @ a), a))
"""


def caller(mark):
    return str(library("caller.c", str(stand_in(f"-DMARK={mark}")), name="libcaller.so"))


@pytest.mark.parametrize(
    ("steps", "marks"),
    [
        ("a, b = load(one), load(two); marks = a.mark(), b.mark(), a.mark()", "(1, 2, 1)"),
        ("a, b = load(one), load(two, GLOBAL); marks = a.mark(), b.mark()", "(1, 2)"),
        ("a, b = load(one, GLOBAL), load(two); marks = a.mark(), b.mark()", "(1, 1)"),
        ("marks = [once(path) for path in (one, two) * 3]", "[1, 2, 1, 2, 1, 2]"),
    ],
    ids=["both local", "global later", "global first", "unloaded"],
)
def test_one_name_with_two_providers(steps, marks):
    script = f"""if True:
        from ctypes import CDLL as load, RTLD_GLOBAL as GLOBAL
        from _ctypes import dlclose
        one, two = {caller(1)!r}, {caller(2)!r}
        def once(path):
            plug_in = load(path)
            return (plug_in.mark(), dlclose(plug_in._handle))[0]
        {steps}
        print(marks)
    """
    assert run(sys.executable, "-c", script).stdout.strip() == marks
    assert inject("--force", sys.executable, "-c", script).stdout.strip() == marks


@pytest.mark.parametrize("order", ["4", "200"], ids=["jumped to", "called"])
def test_hidden_string_lengths_arrive(order):
    shim = inject("--force", "printenv", "LD_PRELOAD").stdout.strip()
    assert run(products(str(stand_in())), order, env={"LD_PRELOAD": shim}).stdout == "1 203\n"


def test_another_function_under_an_alias_gets_its_arguments():
    Path("alias.c").write_text("""
        double dgemm(double, double, double, double, double, double, double, double, long);
        int main(void) { return dgemm(1, 2, 3, 4, 5, 6, 7, 8, 9); }
    """)
    outcome = inject(
        "--force", compile_program(Path("alias.c").resolve(), str(stand_in())), check=False
    )
    assert (outcome.status, outcome.report["routines"]) == (45, {})


def test_64_bit_integers_under_a_plain_name_are_recognised(gpu):
    outcome = inject("--force", products("-DWIDE", str(stand_in("-DWIDE"))), "50", env=gpu)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("", 1)


def test_a_library_of_unknown_width_keeps_its_calls(gpu):
    outcome = inject("--force", products(str(stand_in("-DNO_IDAMAX"))), "50", env=gpu)
    assert (outcome.stdout, outcome.reasons("dgemm")) == ("1 203\n", {"unknown_library": 1})


def test_the_shim_exports_no_name_of_blas():
    shim = inject("--force", "printenv", "LD_PRELOAD").stdout.strip()
    names = run("nm", "-D", "--defined-only", "--format=just-symbols", shim).stdout.split()
    own = ["__asan_default_options", "__gmon_start__", "gpu_offload_request", "gpu_offload_status"]
    assert sorted(names) == own


def build(name, source, *flags):
    """A library if the name says so, and else a program."""
    path = Path(name).with_suffix(".c").resolve()
    path.write_text(source)
    kind = ("-shared", "-fPIC") if name.endswith(".so") else ()
    return str(compile_program(path, "-w", *kind, *flags, name=name))


def test_symbol_versions_choose_the_library():
    users = []
    for kind in ("int", "long"):
        Path(kind).write_text(f"LAPACK_{kind} {{ global: *; }};")
        lapack = f"""void dgetrf_(void *m, void *n, void *a, void *ld, {kind} *p, {kind} *info) {{
            p[0] = p[1] = 2, *info = 0;
        }}"""
        provider = build(f"lib{kind}.so", lapack, f"-Wl,--version-script={Path(kind).resolve()}")
        user = f"""void use_{kind}(void) {{
            {kind} n = 2, p[2] = {{0}}, info;
            dgetrf_(&n, &n, (double[]){{1, 3, 2, 4}}, &n, p, &info);
            printf("[%ld %ld]", (long)p[0], (long)p[1]);
        }}"""
        users.append(build(f"libuser_{kind}.so", user, provider))
    program = build("main", "int main(void) { use_int(), use_long(); }", *users)
    assert inject(program).stdout == "[2 2][2 2]"


def test_weak_references_and_variables_are_as_without_the_shim(fake_cuda):
    table = build("libtable.so", "void *dgemm; void choose(void *it) { dgemm = it; }")
    source = """__attribute__((weak)) void dgemm_64_(void);
        int main(void) { choose(main); return dgemm_64_ != 0; }"""
    assert inject("--force", build("main", source, table), env=fake_cuda).status == 0


@pytest.mark.parametrize("flags", [(), ("-rdynamic",), ("-static",)])
def test_a_function_of_the_programs_own_may_have_a_routines_name(fake_cuda, flags):
    source = """__attribute__((noipa)) void dgemm_(int n, int m) { printf("%d", n + m), puts(""); }
        int main(void) { dgemm_(1, 2); }"""
    assert inject("--force", build("own", source, *flags), env=fake_cuda).stdout == "3\n"


def test_a_program_that_takes_the_announcements_is_said_to():
    outcome = inject("--force", build("profiled", "int main(void) {}", "-pg", "-rdynamic"))
    assert "-pg" in outcome.report["reason"]


def test_a_plug_in_gets_the_library_that_it_names():
    middle, chosen = caller(1), str(stand_in("-DMARK=2"))
    plug_in = build(
        "plug_in.so", "int work(void) { return mark(); }", "-Wl,--no-as-needed", middle, chosen
    )
    script = f"import ctypes; print(ctypes.CDLL({plug_in!r}).work())"
    assert inject("--force", sys.executable, "-c", script).stdout == "2\n"


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_DEEPBIND"])
def test_a_routine_that_is_looked_up_in_one_library(gpu, mode):
    script = f"""if True:
        import ctypes as c, os
        blas = c.CDLL("libopenblas.so.0", os.{mode})
        n, one, zero = c.byref(c.c_int(2)), c.byref(c.c_double(1)), c.byref(c.c_double(0))
        a, result = (c.c_double * 4)(1, 2, 3, 4), (c.c_double * 4)()
        blas.dgemm_(b"N", b"N", n, n, n, one, a, n, a, n, zero, result, n)
        print(*result)
    """
    outcome = inject("--force", sys.executable, "-c", script, env=gpu)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("7.0 10.0 15.0 22.0\n", 1)


@pytest.mark.root
def test_an_ifunc_is_traced_and_reached(fake_cuda):
    source = f"""__attribute__((visibility("hidden"))) void product();
        #define dgemm_ product
        #include "{PROGRAMS / "stand_in.c"}"
        #undef dgemm_
        static void *choose(void) {{ return product; }}
        void dgemm_(void) __attribute__((ifunc("choose")));"""
    program = products(build("libchoosing.so", source))
    run(binary("gpu-offload-trace"), "--", program, "200")
    assert pq.read_table("trace.parquet")["reach"].to_pylist() == ["preload"]
    outcome = inject("--force", program, "200", env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("", 1)


def test_julia(fake_cuda):
    script = """using LinearAlgebra
        a = rand(80, 80) + 80I; s = Symmetric(a); e = eigen(s); f = qr(a)
        print(a \\ (a * a) ≈ a, s * e.vectors ≈ e.vectors .* e.values', f.Q * f.R ≈ a)"""
    julia = environment("julia") / "bin" / "julia"
    outcome = inject("--force", julia, "--startup-file=no", "-e", script, env=fake_cuda)
    assert outcome.stdout == "truetruetrue"
    assert all(outcome.on_gpu(it) for it in ("dgemm", "dgetrf", "dgetrs", "dsyevr", "dgeqrt"))


def test_where_code_may_not_be_changed_the_program_runs_untouched(fake_cuda):
    outcome = inject("--force", products(), "mdwe", "exec", "50", env=fake_cuda)
    assert (outcome.stdout, outcome.report["routines"]) == ("", {})
    assert "PR_SET_MDWE" in outcome.stderr


def test_a_library_can_be_unloaded_and_is_reached_again(fake_cuda):
    script = f"""if True:
        import ctypes, _ctypes
        for _ in range(3):
            plug_in = ctypes.CDLL({caller(7)!r})
            plug_in.mark()
            _ctypes.dlclose(plug_in._handle)
            print("libstandin" in open("/proc/self/maps").read())
    """
    outcome = inject("--force", sys.executable, "-c", script, env=fake_cuda)
    assert outcome.stdout == "False\n" * 3
    assert outcome.report["calls_gpu"] + outcome.report["calls_cpu"] == 3


def test_a_backtrace_from_inside_a_routine_reaches_its_caller():
    source = f"""#include <execinfo.h>
        #include <stdio.h>
        #define puts(text) backtrace_symbols_fd(frames, backtrace(frames, 32), 1)
        static void *frames[32];
        #include "{PROGRAMS / "stand_in.c"}"
    """
    program = products("-rdynamic", build("libtelling.so", source, "-DANNOUNCE"))
    assert "(main+" in inject("--force", program, "200", env=NO_GPU).stdout


def test_calls_inside_a_routine_that_is_not_served_are_candidates(fake_cuda):
    netlib = f"{require_path(LIB_DIR / 'lapack')}:{LIB_DIR / 'blas'}"
    script = """if True:
        import ctypes as c, random
        n, size, info = c.byref(c.c_int(300)), c.byref(c.c_int(90000)), c.c_int()
        a, tau, work = ((c.c_double * 90000)() for _ in range(3))
        a[:] = [random.random() for _ in a]
        c.CDLL("liblapack.so.3").dgelqf_(n, n, a, n, tau, work, size, c.byref(info))
    """
    env = fake_cuda | {"LD_LIBRARY_PATH": netlib}
    outcome = inject("--force", "--verify", sys.executable, "-c", script, env=env)
    assert outcome.on_gpu("dgemm") > 0


def test_so_are_the_large_ones_inside_a_call_whose_options_are_not(fake_cuda):
    script = """if True:
        import numpy as np, scipy.linalg as s
        a = np.random.default_rng(0).random((400, 400))
        values, left = s.eig(a, left=True, right=False)
        print(np.allclose(left.conj().T @ a, values[:, None] * left.conj().T))
    """
    outcome = inject("--force", sys.executable, "-c", script, env=fake_cuda)
    assert (outcome.stdout, outcome.reasons("dgeev")) == ("True\n", {"unsupported_option": 1})
    assert outcome.on_gpu("dgehrd") == 1


@pytest.mark.parametrize("way", ["throw", "longjmp"])
def test_leaving_through_xerbla_works_and_later_calls_are_offloaded(gpu, way):
    program = compile_program(PROGRAMS / "leaving.cpp", OPENBLAS)
    outcome = inject("--force", program, way, env=gpu)
    assert outcome.stdout == run(program, way).stdout == "DPOTRF 4\ninfo 0\n" * 2
    assert (outcome.on_gpu("dpotrf"), outcome.reasons("dpotrf")) == (2, {"invalid_argument": 1})
    assert outcome.reasons("dgees") == {"unsupported_option": 1}


@pytest.mark.parametrize("name", ["numpy1", "mkl"])
def test_other_builds_of_numpy(fake_cuda, name):
    outcome = inject("--force", environment(name) / "bin" / "python", "-c", SOLVE, env=fake_cuda)
    assert (outcome.stdout, outcome.on_gpu("dgemm"), outcome.on_gpu("dgesv")) == ("True\n", 1, 1)


def test_old_scipy_is_reached_through_its_cython_wrappers(fake_cuda):
    script = "import numpy as np, scipy.linalg as s; print(s.expm(np.ones((40, 40)) / 4).sum())"
    command = [environment("numpy1") / "bin" / "python", "-c", script]
    outcome = inject("--force", *command, env=fake_cuda)
    assert float(outcome.stdout) == pytest.approx(float(run(*command).stdout))
    assert outcome.on_gpu("dgemm") > 0


@pytest.mark.parametrize("layer", ["LP64", "ILP64"])
@pytest.mark.parametrize("name", ["dgemm_", "dgemm", "DGEMM"])
def test_mkl_in_both_widths_and_under_its_aliases(fake_cuda, layer, name):
    folder = environment("mkl") / "lib"
    flags = [f"-Ddgemm_={name}", str(min(folder.glob("libmkl_rt.so.*"))), f"-Wl,-rpath,{folder}"]
    program = products(*flags, *(["-DWIDE"] if layer == "ILP64" else []))
    outcome = inject("--force", program, "50", env=fake_cuda | {"MKL_INTERFACE_LAYER": layer})
    assert (outcome.stdout, outcome.on_gpu("dgemm")) == ("", 1)


def test_calls_inside_a_call_that_stays_on_the_cpu_stay_there_too(fake_cuda):
    netlib = f"{require_path(LIB_DIR / 'lapack')}:{LIB_DIR / 'blas'}"
    script = """if True:
        import ctypes as c
        n, info, a = c.byref(c.c_int(100)), c.c_int(), (c.c_double * 10000)(*[1] * 10000)
        c.CDLL("liblapack.so.3", c.RTLD_GLOBAL)
        c.CDLL(None).dgetrf_(n, n, a, n, (c.c_int * 100)(), c.byref(info))
        print(info.value)
    """
    outcome = inject(
        "--force", sys.executable, "-c", script, env=fake_cuda | {"LD_LIBRARY_PATH": netlib}
    )
    assert (outcome.stdout, outcome.reasons("dgetrf")) == ("2\n", {"singular": 1})
    assert (outcome.report["calls_gpu"], outcome.report["calls_cpu"]) == (0, 1)
    assert outcome.report["routines"]["dgemm"]["calls_nested"] > 0


@pytest.mark.parametrize("order", [101, 102], ids=["row-major", "column-major"])
def test_callers_through_lapacke_are_offloaded(fake_cuda, order):
    require_path(LIB_DIR / "liblapacke.so.3")
    script = f"""if True:
        import ctypes as c
        lapacke, n = c.CDLL("liblapacke.so.3"), 2
        a, b, w = (c.c_double * 4)(2, 1, 1, 2), (c.c_double * 4)(3, 3, 3, 3), (c.c_double * 2)()
        print(lapacke.LAPACKE_dsyevd({order}, ord("N"), ord("L"), n, type(a)(*a), n, w))
        print(lapacke.LAPACKE_dgesv({order}, n, n, a, n, (c.c_int * 2)(), b, n))
        print([round(x, 9) for x in (*w, *b)])
    """
    outcome = inject("--force", sys.executable, "-c", script, env=fake_cuda)
    assert outcome.stdout == "0\n0\n[1.0, 3.0, 1.0, 1.0, 1.0, 1.0]\n"
    assert (outcome.on_gpu("dsyevd"), outcome.on_gpu("dgesv")) == (1, 1)
