//! What the names of files and symbols say about them.

use std::sync::OnceLock;

use gpu_offload_routines::Routine;
use gpu_offload_routines::symbol::Symbol;

/// What a file is, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All of its code is BLAS or LAPACK, whether or not it exports a routine.
    Blas,
    /// MKL's or Julia's front, which only passes calls on. The library behind it counts instead.
    Forwarder,
    /// Anything else, which may still have routines linked in.
    Other,
}

impl Kind {
    /// That of the file at `path`.
    pub fn of(path: &str) -> Self {
        let name = file_name(path);
        let blas = ["blas", "lapack", "mkl_", "blis", "flame", "atlas"]
            .iter()
            .any(|part| name.contains(part));
        match name {
            _ if name.starts_with("libblastrampoline") || name.starts_with("libmkl_rt") => {
                Self::Forwarder
            }
            _ if name.starts_with("lib") && blas => Self::Blas,
            _ => Self::Other,
        }
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The routine that a symbol names. MKL's aliases are left out: they add no address.
pub fn routine(name: &[u8]) -> Option<Symbol> {
    // Libraries have tens of thousands of symbols, nearly all of which this turns away at once.
    let number = |stem: &[u8]| {
        stem.iter()
            .fold(0_u64, |sum, &it| sum.rotate_left(8) ^ u64::from(it))
    };
    static STEMS: OnceLock<Vec<u64>> = OnceLock::new();
    let stems = STEMS.get_or_init(|| {
        let stems = Routine::all().flat_map(|it| [it.stem()].into_iter().chain(it.synonym()));
        let mut stems = Vec::from_iter(stems.map(|it| number(it.as_bytes())));
        stems.sort_unstable();
        stems.dedup();
        stems
    });
    let [b's' | b'd' | b'c' | b'z', stem @ ..] = undecorated(name)? else {
        return None;
    };
    stems.binary_search(&number(stem)).ok()?;
    Symbol::parse(str::from_utf8(name).ok()?).filter(|symbol| !symbol.spelling.is_alias())
}

/// A symbol's name without a vendor's or CBLAS's prefix and suffix, if it has any.
pub fn undecorated(name: &[u8]) -> Option<&[u8]> {
    let name = name.strip_prefix(b"scipy_").unwrap_or(name);
    match name.strip_prefix(b"cblas_") {
        Some(name) => Some(
            name.strip_suffix(b"64_")
                .or(name.strip_suffix(b"_64"))
                .unwrap_or(name),
        ),
        None => name.strip_suffix(b"_64_").or(name.strip_suffix(b"_")),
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
    fn every_name_of_every_routine_is_known() {
        for symbol in Symbol::all().filter(|it| !it.spelling.is_alias()) {
            assert_eq!(routine(symbol.to_string().as_bytes()), Some(symbol));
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
