//! What the names of files and symbols say about them.

use std::collections::HashMap;
use std::sync::LazyLock;

use gpu_offload_common::symbol::Symbol;
use gpu_offload_ebpf::Site;

/// What a file is, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All of its code is BLAS or LAPACK, whether or not it exports a routine.
    Blas,
    /// MKL's front, which only passes calls on. The library behind it is probed instead.
    Forwarder,
    /// Julia's front, which does the same.
    Trampoline,
    /// It calls functions by address, as for ctypes.
    ForeignCaller,
    /// Anything else, which may still have routines linked in.
    Other,
}

impl Kind {
    pub fn of(path: &str) -> Self {
        let name = file_name(path);
        let blas = ["blas", "lapack", "mkl_", "blis", "flame", "atlas"]
            .iter()
            .any(|part| name.contains(part));
        match name {
            _ if name.starts_with("libblastrampoline") => Self::Trampoline,
            _ if name.starts_with("libmkl_rt") => Self::Forwarder,
            _ if name.starts_with("libffi") || name.starts_with("_ctypes") => Self::ForeignCaller,
            _ if name.starts_with("lib") && blas => Self::Blas,
            _ => Self::Other,
        }
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The routine that a symbol names. MKL's aliases are left out: they add no address.
pub fn routine(name: &[u8]) -> Option<Symbol> {
    static SYMBOLS: LazyLock<HashMap<Vec<u8>, Symbol>> = LazyLock::new(|| {
        let symbols = Symbol::all().filter(|symbol| !symbol.spelling.is_alias());
        symbols
            .map(|symbol| (symbol.to_string().into_bytes(), symbol))
            .collect()
    });
    SYMBOLS.get(name).copied()
}

/// The [`Site::role`] of a function that is probed although it is no routine.
pub fn hook(name: &[u8]) -> Option<u8> {
    match name.strip_prefix(b"scipy_").unwrap_or(name) {
        b"_dl_debug_state" => Some(Site::LOADER),
        b"xerbla_" | b"xerbla_64_" | b"cblas_xerbla" => Some(Site::HANDLER),
        _ => None,
    }
}

/// Whether a symbol is of LAPACK's C interface, whose calls count as the program's own.
pub fn is_lapacke(name: &[u8]) -> bool {
    name.strip_prefix(b"scipy_")
        .unwrap_or(name)
        .starts_with(b"LAPACKE_")
}

/// Whether a symbol in a file with other code looks like BLAS, LAPACK, LINPACK or a kernel of
/// theirs, such as `ddot_`, `dlarfb_`, `dqrsl_` or `dgemm_kernel_HASWELL`.
pub fn is_blas_code(name: &[u8]) -> bool {
    const VENDORS: [&[u8]; 4] = [b"cblas_", b"mkl_blas_", b"mkl_lapack_", b"bli_"];
    /// Level 1, then the codes for types of matrix.
    const STEMS: &str = "amax asum axpy copy dot nrm2 rot scal swap bd ch gb ge gg gt hb he hp hs la or pb po pp pt \
                         qr sb sp st sv sy tb tg tp tr un";
    if VENDORS.iter().any(|vendor| name.starts_with(vendor)) {
        return true;
    }
    let Some(end) = name
        .iter()
        .position(|&byte| byte == b'_')
        .filter(|end| (4..=7).contains(end))
    else {
        return false;
    };
    match name[..end].strip_prefix(b"i").unwrap_or(&name[..end]) {
        [b's' | b'd' | b'c' | b'z', stem @ ..] => STEMS
            .split(' ')
            .any(|known| stem.starts_with(known.as_bytes())),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_that_calls_blas_is_not_blas() {
        assert_eq!(Kind::of("/x/libscipy_openblas64_-32a4b2a6.so"), Kind::Blas);
        assert_eq!(Kind::of("/x/libmkl_avx512.so.3"), Kind::Blas);
        for path in [
            "/x/cython_blas.cpython-311.so",
            "/R/modules/lapack.so",
            "/libblas/libR.so",
        ] {
            assert_eq!(Kind::of(path), Kind::Other, "{path}");
        }
    }

    #[test]
    fn symbols_match_whole_and_kernels_by_their_look() {
        assert!(routine(b"scipy_cblas_dgemm64_").is_some());
        assert!(routine(b"dgemm_nn").is_none() && routine(b"DGEMM").is_none());
        for name in ["ddot_", "idamax_", "dqrdc2_", "dgemm_kernel_HASWELL"] {
            assert!(is_blas_code(name.as_bytes()), "{name}");
        }
        for name in ["main", "compute_", "step_", "do_matprod", "_"] {
            assert!(!is_blas_code(name.as_bytes()), "{name}");
        }
    }
}
