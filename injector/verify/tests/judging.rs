//! The judge on the system LAPACK's results for every routine and option, whole and spoiled.

use std::ffi::CString;

use gpu_offload_call::{Call, Number, OwnedCall, Provider};
use gpu_offload_common::table::{Access, Element, Example, Group, Kind, Source};
use gpu_offload_common::{Family, Routine, Shape};
use gpu_offload_verify::judge;

fn provider(routine: Routine) -> Provider {
    let name = CString::new(format!("{routine}_")).unwrap();
    // SAFETY: the libraries are never closed, and the name is that of the routine's 32-bit Fortran form.
    unsafe {
        let mut functions = [c"liblapack.so.3", c"libR.so"].into_iter().map(|file| {
            let library = libc::dlopen(file.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null(), "these tests need {file:?}");
            libc::dlsym(library, name.as_ptr())
        });
        Provider::new(functions.find(|it| !it.is_null()).unwrap())
    }
}

/// Tall and wide calls with every combination of options that the GPU serves.
fn shapes(routine: Routine) -> Vec<Shape> {
    let mut options = vec![Vec::new()];
    for arg in routine.args() {
        if let Kind::Flag(letters) = arg.kind {
            let extend = |start: &Vec<u8>| {
                letters
                    .iter()
                    .map(|it| [start, &[*it][..]].concat())
                    .collect::<Vec<_>>()
            };
            options = options.iter().flat_map(extend).collect();
        }
    }
    let typical = Shape::typical(routine, false, 1);
    let sized = |flags: &Vec<u8>| {
        [(9, 6, 3), (5, 7, 4)]
            .map(|(m, n, k)| Shape::new(routine, flags, m * typical.m, n, k * typical.k))
    };
    options
        .iter()
        .flat_map(sized)
        .filter(|shape| shape.is_valid() && shape.is_served())
        .collect()
}

/// Synthetic, diagonally dominant input.
fn input(shape: Shape) -> OwnedCall {
    let mut owned = OwnedCall::zeroed(shape, false).unwrap();
    owned.fit_workspace(provider(shape.routine)).unwrap();
    let mut seed = 0.0_f64;
    let mut random = || {
        seed += 1.0;
        (seed * seed * 0.7).sin()
    };
    for (arg, view) in owned.call().views() {
        let Some(array) = arg
            .array()
            .filter(|it| !matches!(it.access, Access::Out | Access::Scratch))
        else {
            continue;
        };
        for (row, col) in
            (0..view.rows()).flat_map(|row| (0..view.cols()).map(move |col| (row, col)))
        {
            let entry = match array.element {
                _ if array.example == Example::Zeros => Number::ZERO,
                _ if array.example == Example::UpperTriangular && row > col => Number::ZERO,
                _ if arg.name == "jpvt" => Number::from(row as f64 + 1.0),
                Element::Int if shape.flag("uplo") == b'U' => Number::from(row.max(1) as f64),
                Element::Int => Number::from((row + 2).min(view.rows()) as f64),
                _ if arg.name == "tau" => Number::from(0.1),
                _ if row == col => Number::from(12.0 + 3.0 * random()),
                _ => Number::new(random(), random()),
            };
            view.set(row, col, entry);
        }
    }
    owned
}

fn solved(input: &OwnedCall) -> OwnedCall {
    let copy = OwnedCall::copy_of(input.call()).unwrap();
    provider(copy.call().shape().routine).call(copy.call());
    copy
}

/// The arrays that hold a call's results.
fn results(call: &Call) -> Vec<&'static str> {
    let shape = call.shape();
    let in_a = match shape.routine.family.row().group {
        Group::SymmetricEigen => shape.flag("jobz") == b'V' && !call.has("z"),
        Group::Svd => shape.svd_jobs().0 == b'O' || shape.svd_jobs().1 == b'O',
        _ => false,
    };
    let incidental = ["ilo", "ihi", "scale", "abnrm"];
    let holds = |access, name| match access {
        Access::In | Access::Scratch => false,
        Access::Consumed => in_a,
        _ => match shape.routine.family {
            Family::Gels | Family::Gelsy => name == "b" || name == "rank",
            Family::Geevx => !incidental.contains(&name),
            _ => name != "isuppz" && name != "ifail",
        },
    };
    let views = call.views().filter(|(_, view)| view.bytes() > 0);
    views
        .filter(|(arg, _)| arg.array().is_some_and(|it| holds(it.access, arg.name)))
        .map(|(arg, _)| arg.name)
        .collect()
}

#[test]
fn right_results_agree_and_one_wrong_entry_in_any_result_does_not() {
    // Debian 12 has none of the extensions. They are products, and are judged as the others are.
    for shape in Routine::all()
        .filter(|routine| routine.family.row().source != Source::Extension)
        .flat_map(shapes)
    {
        let input = input(shape);
        let cpu = solved(&input);
        let judgement = judge(input.call(), solved(&input).call(), cpu.call(), false);
        let rounding = if shape.routine.precision.is_double() {
            1e-14
        } else {
            1e-5
        };
        assert!(
            judgement.agrees && judgement.difference < rounding,
            "{shape:?}: {judgement:?}"
        );

        for name in results(cpu.call()) {
            for spoil in [|it: Number| it * 2.0 + 1.0, |_| f64::NAN.into()] {
                let gpu = solved(&input);
                let view = gpu.call().view(name);
                // Level with the diagonal, and beside it where that is implied.
                let (row, col) = match (shape.flag("diag"), shape.flag("uplo")) {
                    _ if view.rows().min(view.cols()) == 1 => (0, 0),
                    (b'U', b'U') => (0, 1),
                    (b'U', _) => (1, 0),
                    _ => (0, 0),
                };
                let right = view.get(row, col);
                view.set(row, col, spoil(right));
                if view.get(row, col) == right {
                    // As an integer, NaN is zero.
                    continue;
                }
                assert!(
                    !judge(input.call(), gpu.call(), cpu.call(), false).agrees,
                    "{shape:?}: {name}"
                );
            }
        }
    }
}

#[test]
fn signs_and_the_order_of_general_eigenvalues_are_no_difference() {
    let call = |name, flags, m| {
        input(Shape::new(
            Routine::from_name(name).unwrap(),
            flags,
            m,
            6,
            0,
        ))
    };
    let agrees = |input: OwnedCall, change: &dyn Fn(&Call)| {
        let gpu = solved(&input);
        change(gpu.call());
        judge(input.call(), gpu.call(), solved(&input).call(), false).agrees
    };
    let turn = |call: &Call, name, by: Number| {
        let view = call.view(name);
        (0..view.rows()).for_each(|row| view.set(row, 0, view.get(row, 0) * by));
    };
    let turn_row = |call: &Call| {
        (0..6).for_each(|col| call.view("vt").set(0, col, -call.view("vt").get(0, col)))
    };
    let swap = |call: &Call| {
        let (w, vr) = (call.view("w"), call.view("vr"));
        let first = w.get(0, 0);
        w.set(0, 0, w.get(1, 0));
        w.set(1, 0, first);
        for row in 0..6 {
            let first = vr.get(row, 0);
            vr.set(row, 0, vr.get(row, 1));
            vr.set(row, 1, first);
        }
    };
    assert!(agrees(call("zheevd", b"VL", 0), &|it| turn(
        it,
        "a",
        Number::I
    )));
    assert!(agrees(call("zgeev", b"NV", 0), &swap));
    assert!(agrees(call("dgesdd", b"S", 9), &|it| {
        turn(it, "u", -Number::ONE);
        turn_row(it);
    }));
    assert!(!agrees(call("dgesdd", b"S", 9), &turn_row));
}
