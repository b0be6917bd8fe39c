//! What a sample counts for, by the names of its file and its function.

use gpu_offload_elf::names::{Kind, file_name, is_blas_code, undecorated};
use gpu_offload_format::WorkKind;

const MPI: [&str; 11] = [
    "libmpi",
    "libopen-pal",
    "libopen-rte",
    "mca_",
    "libpmix",
    "libucp",
    "libuct",
    "libucs",
    "libfabric",
    "libpsm",
    "libgtl",
];
const LEVEL_1: [&str; 8] = [
    "amax", "asum", "axpy", "copy", "dot", "nrm2", "scal", "swap",
];
/// What the threads of a BLAS library run, beside that library.
const RUNTIMES: [&str; 7] = [
    "libc.so",
    "libc-2",
    "libpthread",
    "libgomp",
    "libiomp",
    "libomp",
    "libtbb",
];

/// The kind and name of the work in a `function`, if that is known, of the file at `path`.
pub fn classify(path: &str, function: Option<&str>) -> (WorkKind, String) {
    let (name, symbol) = (file_name(path), function.unwrap_or_default());
    let is_fft = name.contains("fft")
        || ["pocketfft", "fftw", "mkl_dft", "ducc0::detail_fft"]
            .iter()
            .any(|it| symbol.contains(it));
    let is_vector_math = name.starts_with("libmkl_vml") || symbol.starts_with("mkl_vml");
    let has_blas = Kind::of(path) == Kind::Blas || ["mkl_blas_", "mkl_lapack_", "cblas_", "bli_"].iter().any(|it| symbol.starts_with(it))
        // A program's own functions can look like a routine, but hardly like a kernel.
        || (is_blas_code(symbol.as_bytes()) && ["_k_", "_kernel"].iter().any(|it| symbol.contains(it)));
    if is_fft {
        (WorkKind::Fft, library(path))
    } else if MPI.iter().any(|it| name.starts_with(it)) {
        (WorkKind::Mpi, library(path))
    } else if has_blas && !is_vector_math {
        let name = function.map_or_else(|| library(path), routine);
        let is_vector = LEVEL_1.iter().any(|it| name.contains(it)) && !name.contains("gemm");
        (
            if is_vector {
                WorkKind::Vector
            } else {
                WorkKind::Blas
            },
            name,
        )
    } else {
        (WorkKind::Own, library(path))
    }
}

pub fn is_runtime(path: &str) -> bool {
    RUNTIMES.iter().any(|it| file_name(path).starts_with(it))
}

/// The routine that a function such as `ddot_k_HASWELL` or `mkl_blas_avx2_xddot` is for, or else its
/// own name without a vendor's affixes.
fn routine(function: &str) -> String {
    let mut words = function
        .split(['_', '.'])
        .map(|it| it.strip_prefix('x').unwrap_or(it));
    let routine = words.find(|it| is_blas_code(format!("{it}_").as_bytes()));
    let plain = || str::from_utf8(undecorated(function.as_bytes())?).ok();
    routine.or_else(plain).unwrap_or(function).into()
}

/// A demangled function's name alone. In C++ its types can fill several lines.
pub fn without_types(function: &str) -> String {
    let mut depth = 0_u32;
    let mut bare = function.to_owned();
    bare.retain(|it| {
        depth += u32::from(matches!(it, '<' | '('));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(matches!(it, '>' | ')').into());
        is_outside
    });
    // A return type may come before it, and qualifiers or a clone's suffix after it.
    let is_name = |it: &&str| !["const", "volatile", "&", "&&"].contains(it);
    let words = bare
        .split(" [")
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let name = words.rev().find(is_name).unwrap_or_default();
    name.trim_start_matches("::").into()
}

/// A file's name without its version and ABI, after its Python package if it has one.
pub fn library(path: &str) -> String {
    let name = file_name(path);
    let end = [".cpython", ".abi3", ".so"]
        .iter()
        .filter_map(|it| name.find(it))
        .min();
    let name = &name[..end.unwrap_or(name.len())];
    match installed(path).and_then(|it| it.split_once('/')) {
        Some((package, _)) => format!("{package}/{name}"),
        None => name.into(),
    }
}

/// The part of a path that is below a folder of Python's packages.
pub fn installed(path: &str) -> Option<&str> {
    ["/site-packages/", "/dist-packages/"]
        .iter()
        .find_map(|it| Some(path.rsplit_once(it)?.1))
}

/// Whether a file is NumPy's or SciPy's, which make calls only on behalf of other code.
pub fn is_numpy_or_scipy(path: &str) -> bool {
    installed(path).is_some_and(|it| it.starts_with("numpy/") || it.starts_with("scipy/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_lose_their_types() {
        for (function, name) in [
            ("often_", "often_"),
            ("bool arma::inv<double>(arma::Mat<double>&)", "arma::inv"),
            ("Grid<(Kind)2>::solve(int) const", "Grid::solve"),
            ("(anonymous namespace)::step() [clone .isra.0]", "step"),
            ("Vec::operator>(Vec const&)", "Vec::operator>"),
            ("<solver::Grid as solver::Step>::run", "run"),
        ] {
            assert_eq!(without_types(function), name);
        }
    }

    #[test]
    fn work_is_named_by_its_routine_or_its_library() {
        let wheels = "/home/me/env/lib/python3.12/site-packages";
        for (file, function, kind, name) in [
            (
                "numpy.libs/libscipy_openblas64_-56d6093b.so",
                Some("ddot_k_HASWELL"),
                WorkKind::Vector,
                "ddot",
            ),
            (
                "numpy.libs/libscipy_openblas64_-56d6093b.so",
                Some("scipy_dlasr_64_"),
                WorkKind::Blas,
                "dlasr",
            ),
            (
                "scipy.libs/libscipy_openblas-b75cc656.so",
                Some("scipy_dhgeqz_"),
                WorkKind::Blas,
                "dhgeqz",
            ),
            (
                "torch/lib/libtorch_cpu.so",
                Some("mkl_blas_avx512_xdaxpy"),
                WorkKind::Vector,
                "daxpy",
            ),
            (
                "torch/lib/libtorch_cpu.so",
                Some("mkl_dft_avx512_ownscDft"),
                WorkKind::Fft,
                "torch/libtorch_cpu",
            ),
            (
                "numpy/fft/_pocketfft_umath.cpython-312-x86_64-linux-gnu.so",
                None,
                WorkKind::Fft,
                "numpy/_pocketfft_umath",
            ),
            (
                "mpi4py.libs/libmpi.so.40",
                None,
                WorkKind::Mpi,
                "mpi4py.libs/libmpi",
            ),
            ("solver", Some("scale_grid_"), WorkKind::Own, "solver"),
            ("solver", Some("dgetmp_"), WorkKind::Own, "solver"),
        ] {
            assert_eq!(
                classify(&format!("{wheels}/{file}"), function),
                (kind, name.into())
            );
        }
    }
}
