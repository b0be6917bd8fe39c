//! The routine table and the symbol spellings.

use std::collections::HashSet;
use std::fmt::Write;

use gpu_offload_routines::symbol::{Form, Symbol};
use gpu_offload_routines::table::{Group, Kind, MAX_ARGS, MAX_FLAGS};
use gpu_offload_routines::{Family, Routine, Shape};

fn routine(name: &str) -> Routine {
    Routine::from_name(name).unwrap()
}

#[test]
fn every_row_is_well_formed() {
    for routine in Routine::all() {
        let args: Vec<_> = routine.args().collect();
        assert!(args.len() <= MAX_ARGS, "{routine}");
        assert!(
            args.iter()
                .filter(|arg| matches!(arg.kind, Kind::Flag(_)))
                .count()
                <= MAX_FLAGS
        );
        assert_eq!(
            args.iter()
                .map(|arg| arg.name)
                .collect::<HashSet<_>>()
                .len(),
            args.len(),
            "{routine}"
        );
        for pair in args.windows(2) {
            assert_eq!(
                matches!(pair[0].kind, Kind::Matrix(_)),
                matches!(pair[1].kind, Kind::LeadingDim | Kind::Increment),
                "{routine}"
            );
            assert_eq!(
                matches!(pair[0].kind, Kind::Work(_)),
                matches!(pair[1].kind, Kind::WorkLen),
                "{routine}"
            );
        }
        assert_eq!(Routine::from_index(routine.index()), Some(routine));
        let (small, large) = (
            Shape::typical(routine, true, 100),
            Shape::typical(routine, true, 200),
        );
        assert!(small.is_valid() && small.is_served(), "{routine}");
        let growth = if routine.is_level2() {
            4.0..4.1
        } else {
            7.0..8.1
        };
        assert!(growth.contains(&(large.ops() / small.ops())), "{routine}");
    }
}

#[test]
fn every_symbol_parses_to_itself() {
    for symbol in Symbol::all() {
        assert_eq!(Symbol::parse(&symbol.to_string()), Some(symbol));
    }
}

#[test]
fn the_names_of_real_libraries_are_known() {
    let known = [
        ("scipy_dgemm_64_", "dgemm", Form::Fortran, true),
        ("scipy_cblas_dgemm64_", "dgemm", Form::Cblas, true),
        ("scipy_zheevd_", "zheevd", Form::Fortran, false),
        ("cblas_ssyrk_64", "ssyrk", Form::Cblas, true),
        ("zgemm3m_", "zgemm", Form::Fortran, false),
        ("cblas_cgemm3m_64", "cgemm", Form::Cblas, true),
        ("DGESV", "dgesv", Form::Fortran, false),
        ("dqrls_", "dqrls", Form::Fortran, false),
    ];
    for (name, expected, form, wide) in known {
        let Symbol {
            routine, spelling, ..
        } = Symbol::parse(name).unwrap();
        assert_eq!(
            (
                routine.to_string().as_str(),
                spelling.form,
                spelling.is_ilp64()
            ),
            (expected, form, wide)
        );
    }
    for name in [
        "dgemm_nn",
        "dgemm_kernel",
        "dgemm3m_",
        "cblas_dgesv",
        "zsyevd_",
        "dhemm_",
        "Dgemm",
        "",
        "_",
        "dé_",
    ] {
        assert_eq!(Symbol::parse(name), None, "{name}");
    }
}

#[test]
fn operations_and_bytes_are_the_textbook_ones() {
    let gemm = Shape::new(routine("zgemm"), b"nt", 10, 20, 30);
    assert_eq!((gemm.ops(), gemm.bytes()), (8.0 * 6000.0, 16.0 * 1100.0));
    let potrf = Shape::new(routine("dpotrf"), b"L", 0, 30, 0);
    assert_eq!((potrf.ops(), potrf.bytes()), (9000.0, 8.0 * 900.0));
    assert_eq!(Shape::new(routine("sgetrf"), b"", 30, 30, 0).ops(), 18000.0);
}

#[test]
fn the_largest_shapes_do_not_overflow() {
    for routine in Routine::all() {
        let shape = Shape::typical(routine, true, Shape::MAX_SIZE);
        assert!(
            shape.ops().is_finite() && shape.bytes().is_finite() && shape.footprint().is_finite()
        );
    }
}

/// `UPDATE_DOCS=1 cargo test -p gpu-offload-routines` rewrites the table.
#[test]
fn the_docs_list_what_the_table_has() {
    let mut table = String::from("| Kind | Routines | CBLAS |\n|---|---|---|\n");
    for &family in Family::ALL {
        let routines: Vec<_> = Routine::all()
            .filter(|routine| routine.family == family)
            .collect();
        let names: Vec<_> = routines
            .iter()
            .map(|routine| format!("`{routine}`"))
            .collect();
        let kind = match family.row().group {
            Group::Level2 => "Level-2 BLAS",
            Group::Level3 => "Level-3 BLAS",
            Group::Solver => "Solver",
            Group::Qr => "QR, least squares",
            Group::SymmetricEigen => "Symmetric eigenproblem",
            Group::Svd => "SVD",
            Group::GeneralEigen => "General eigenproblem",
            Group::Hessenberg => "Hessenberg form",
        };
        let cblas = if routines[0].has_cblas() { "yes" } else { "no" };
        writeln!(table, "| {kind} | {} | {cblas} |", names.join(" ")).unwrap();
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/coverage.md");
    let page = std::fs::read_to_string(path).unwrap();
    let start = page.find("| Kind |").unwrap();
    let end = start + page[start..].find("\n\n").unwrap() + 1;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [&page[..start], &table, &page[end..]].concat()).unwrap();
    } else {
        assert_eq!(page[start..end], table, "run this test with UPDATE_DOCS=1");
    }
}
