//! Whatever a client sends, the server either refuses it or gets a call whose arrays are sound.

use gpu_offload_call::{Header, OwnedCall, Region, RemoteCall};
use gpu_offload_common::{Routine, Shape};
use gpu_offload_protocol::server::{
    BANDS, Channel, Keeping, Options, Request, Tag, bands_of, columns_of,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

/// Sizes at which a count, a product or a cast could overflow.
const EDGES: [i64; 12] = [
    i64::MIN,
    -1,
    0,
    1,
    2,
    7,
    1 << 16,
    (1 << 31) - 1,
    1 << 31,
    1 << 32,
    1 << 40,
    i64::MAX,
];

fn example(routine: Routine, vectors: bool) -> OwnedCall {
    OwnedCall::zeroed(Shape::typical(routine, vectors, 6), false).unwrap()
}

fn routines() -> impl Strategy<Value = Routine> {
    select(Vec::from_iter(Routine::all()))
}

fn assert_sound(header: &Header) {
    let Some(call) = RemoteCall::parse(header) else {
        return;
    };
    assert!(call.shape().is_valid() && call.shape().ops().is_finite());
    call.is_trivial();
    for arg in call.shape().routine.args().filter(|it| {
        it.array()
            .is_some_and(|it| it.access != gpu_offload_common::table::Access::Scratch)
    }) {
        assert!(call.array(arg.name).bytes() < 1 << 50, "{}", arg.name);
    }
}

fn integers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(integers).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(integers).collect(),
        _ if value.is_i64() => vec![value],
        _ => Vec::new(),
    }
}

#[test]
fn every_routine_arrives_with_the_sizes_of_its_arrays() {
    let [file, _] = Channel::create().unwrap();
    let channel = Channel::map(&file).unwrap();
    for routine in Routine::all() {
        let (own, mailbox) = (example(routine, true), &channel.control().request);
        mailbox.send(&Request::Offload(
            own.call().header(),
            Options::default(),
            Keeping::default(),
        ));
        let Some(Some(Request::Offload(header, ..))) = mailbox.receive() else {
            panic!("{routine}")
        };
        let remote = RemoteCall::parse(&header).unwrap();
        assert_eq!(remote.shape(), own.call().shape());
        for (arg, view) in own.call().views() {
            assert_eq!(
                remote.array(arg.name).region.sizes,
                (view.rows(), view.cols())
            );
        }
    }
}

#[test]
fn the_longest_request_fits() {
    let [file, _] = Channel::create().unwrap();
    let channel = Channel::map(&file).unwrap();
    let most = 1 << 47;
    let tag = Tag {
        argument: 23,
        key: u128::MAX,
        sizes: (most, most),
        offset: most,
        stride: most,
        versions: vec![u32::MAX; BANDS],
    };
    let keeping = Keeping {
        tags: vec![tag; 3],
        forgotten: vec![u128::MAX; 16],
    };
    for routine in Routine::all() {
        let (header, mailbox) = (
            example(routine, true).call().header(),
            &channel.control().request,
        );
        mailbox.send(&Request::Offload(
            header,
            Options::default(),
            keeping.clone(),
        ));
        assert!(mailbox.receive::<Request>().flatten().is_some());
    }
}

#[test]
fn each_column_is_in_one_band() {
    for cols in [1, 2, 127, 128, 129, 1000] {
        for col in 0..cols {
            let bands = bands_of(col..col + 1, cols);
            assert!(
                bands.len() == 1 && bands.end <= BANDS && columns_of(bands, cols).contains(&col)
            );
        }
        let counts = (0..BANDS).map(|band| columns_of(band..band + 1, cols).len());
        assert_eq!(counts.sum::<usize>(), cols);
    }
}

#[test]
fn a_client_cannot_shrink_its_channel() {
    let [_, clients] = Channel::create().unwrap();
    assert!(clients.set_len(0).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_bytes(routine in routines(), vectors: bool, changes in prop::collection::vec(any::<(Index, u8)>(), 1..6)) {
        let (request, mut buffer) = (Request::Offload(example(routine, vectors).call().header(), Options::default(), Keeping::default()), [0; 1024]);
        let length = postcard::to_slice(&request, &mut buffer).unwrap().len();
        changes.iter().for_each(|(place, byte)| buffer[place.index(length)] = *byte);
        if let Ok(Request::Offload(header, ..)) = postcard::from_bytes(&buffer) {
            assert_sound(&header);
        }
    }

    #[test]
    fn a_tag_reaches_no_further_than_its_matrix(numbers in prop::array::uniform8(prop_oneof![4 => 0..9_i64, 1 => select(&EDGES)])) {
        let [rows, cols, offset, stride, top, left, height, width] = numbers.map(|it| it as usize);
        let tag = Tag { argument: 0, key: 0, sizes: (rows, cols), offset, stride, versions: vec![0; BANDS] };
        let block = Region { argument: 0, corner: (top, left), sizes: (height, width), is_diagonal: false };
        if let Some((first, bands)) = tag.locate(block) {
            prop_assert!(first + (width - 1) * stride + height <= rows * cols && bands.end <= BANDS);
        }
    }

    #[test]
    fn extreme_integers(routine in routines(), vectors: bool, b_is_a: bool, sizes in prop::option::of(select(&EDGES[2..])), changes in prop::collection::vec((any::<Index>(), select(&EDGES)), 0..5)) {
        let mut header = serde_json::to_value(example(routine, vectors).call().header()).unwrap();
        header["b_is_a"] = b_is_a.into();
        let mut all = integers(&mut header);
        // Sizes and leading dimensions grow together, so that the call stays valid.
        all.iter_mut().filter(|it| ***it == 6).for_each(|it| **it = sizes.unwrap_or(6).into());
        for (place, edge) in changes {
            **place.get_mut(&mut all) = edge.into();
        }
        if let Ok(header) = serde_json::from_value(header) {
            assert_sound(&header);
        }
    }
}
