//! A call as the server knows it. No address leaves the program: an array is named by its argument.

use std::ops::Range;

use gpu_offload_common::table::{Kind, MAX_FLAGS};
use gpu_offload_common::{Routine, Shape};
use serde::{Deserialize, Serialize};

use crate::{Call, Number, NumberType, View};

const BATCH_MATRICES: [&str; 3] = ["a", "b", "c"];
/// No process has more address space.
const MOST_BYTES: f64 = (1_u64 << 47) as f64;

/// A call without its arrays, as it is sent. Nothing in it has been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    routine: usize,
    flags: [u8; MAX_FLAGS],
    sizes: [u64; 4],
    is_ilp64: bool,
    is_conjugate: bool,
    /// Each argument as an integer and as a complex number.
    values: Vec<(i64, f64, f64)>,
    /// Whether one array is passed as both.
    b_is_a: bool,
    /// For each of a batch's matrices, whether all members have the same.
    is_shared: [bool; 3],
}

/// A valid call in another process.
#[derive(Clone, Copy, Debug)]
pub struct RemoteCall {
    /// Its addresses point nowhere, so its views never leave this module.
    call: Call,
    b_is_a: bool,
    is_shared: [bool; 3],
}

/// An array of a [`RemoteCall`], or a block of one. A batch's matrices stand side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteArray {
    /// Which entries of which argument.
    pub region: Region,
    /// Their type.
    pub number: NumberType,
}

/// Some entries of an argument, which only the caller can turn into addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The argument's position.
    pub argument: usize,
    /// Its first row and column.
    pub corner: (usize, usize),
    /// How many rows and columns it has.
    pub sizes: (usize, usize),
    /// Whether it is only the diagonal from that corner, as one row.
    pub is_diagonal: bool,
}

impl Call {
    /// What the server is told of it.
    pub fn header(&self) -> Header {
        let Shape {
            routine,
            flags,
            m,
            n,
            k,
            batch,
        } = self.shape;
        let values = self.values[..routine.args().count()].iter();
        Header {
            routine: routine.index(),
            flags,
            sizes: [m, n, k, batch],
            is_ilp64: self.wide,
            is_conjugate: self.is_conjugate,
            values: values
                .map(|it| (it.int, it.number.re, it.number.im))
                .collect(),
            b_is_a: !routine.is_batch()
                && self.has("a")
                && self.has("b")
                && self.view("a") == self.view("b"),
            is_shared: BATCH_MATRICES
                .map(|name| routine.is_batch() && self.arrays(self.find(name).0).len() == 1),
        }
    }

    /// The arrays that make up the argument at a position: each member's of a batch, unless all
    /// have the same, and otherwise at most one.
    pub fn arrays(&self, argument: usize) -> Vec<View> {
        let Some(arg) = self.shape.routine.args().nth(argument) else {
            return Vec::new();
        };
        if !self.shape.routine.is_batch() || !matches!(arg.kind, Kind::Matrix(_)) {
            return Vec::from_iter(self.view_at(argument, arg));
        }
        let mut views = Vec::from_iter(self.members().map(|member| member.view(arg.name)));
        if views.iter().all(|view| *view == views[0]) {
            views.truncate(1);
        }
        views
    }
}

impl RemoteCall {
    /// The call that a header describes, if LAPACK would accept it.
    pub fn parse(header: &Header) -> Option<Self> {
        let ([m, n, k, batch], routine) = (header.sizes, Routine::from_index(header.routine)?);
        let shape = Shape::new(routine, &header.flags, m, n, k).with_batch(batch);
        let is_possible = header.sizes.iter().all(|&size| size <= Shape::MAX_SIZE)
            && header.values.len() == routine.args().count()
            && shape.is_valid()
            && shape.footprint() <= MOST_BYTES;
        is_possible.then_some(())?;
        let mut call = Call::blank(shape, header.is_ilp64);
        call.is_conjugate = header.is_conjugate;
        for (value, &(int, re, im)) in call.values.iter_mut().zip(&header.values) {
            (value.int, value.number) = (int, Number::new(re, im));
            value.address = std::ptr::dangling_mut();
        }
        call.is_valid().then_some(())?;
        let plain = Self {
            call,
            b_is_a: false,
            is_shared: header.is_shared,
        };
        let form = |name| {
            plain
                .has(name)
                .then(|| plain.array(name))
                .map(|it| (it.region.sizes, it.number))
        };
        let may_be_one = || !routine.is_batch() && form("a") == form("b");
        (!header.b_is_a || may_be_one()).then_some(Self {
            b_is_a: header.b_is_a,
            ..plain
        })
    }

    /// Its routine, options and sizes.
    pub fn shape(&self) -> &Shape {
        &self.call.shape
    }

    /// As [`Call::is_conjugate`].
    pub fn is_conjugate(&self) -> bool {
        self.call.is_conjugate
    }

    /// As [`Call::has`].
    pub fn has(&self, name: &str) -> bool {
        self.call.has(name)
    }

    /// As [`Call::int`].
    pub fn int(&self, name: &str) -> i64 {
        self.call.int(name)
    }

    /// As [`Call::scalar`].
    pub fn scalar(&self, name: &str) -> Number {
        self.call.scalar(name)
    }

    /// As [`Call::reads`].
    pub fn reads(&self, name: &str) -> bool {
        self.call.reads(name)
    }

    /// As [`Call::is_trivial`].
    pub fn is_trivial(&self) -> bool {
        self.call.is_trivial()
    }

    /// The whole of the argument `name`. Panics if that is no array.
    pub fn array(&self, name: &str) -> RemoteArray {
        let name = if self.b_is_a && name == "b" {
            "a"
        } else {
            name
        };
        let view = match self.shape().routine.is_batch() {
            true => self.call.first_member().view(name),
            false => self.call.view(name),
        };
        let region = Region {
            argument: self.call.find(name).0,
            corner: (0, 0),
            sizes: (view.rows, view.cols * self.members(name)),
            is_diagonal: false,
        };
        RemoteArray {
            region,
            number: view.number,
        }
    }

    /// How many matrices stand side by side in the argument `name`.
    pub fn members(&self, name: &str) -> usize {
        let mut matrices = BATCH_MATRICES.into_iter().zip(self.is_shared);
        match self.shape().routine.is_batch() && matrices.any(|it| it == (name, false)) {
            true => self.shape().batch as usize,
            false => 1,
        }
    }
}

impl RemoteArray {
    /// Its rows.
    pub fn rows(self) -> usize {
        self.region.sizes.0
    }

    /// Its columns.
    pub fn cols(self) -> usize {
        self.region.sizes.1
    }

    /// The size of its entries together.
    pub fn bytes(self) -> usize {
        self.rows() * self.cols() * self.number.bytes()
    }

    /// A block of it. Panics if that reaches outside.
    pub fn block(mut self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows() && cols.end <= self.cols());
        let (top, left) = self.region.corner;
        self.region.corner = (top + rows.start, left + cols.start);
        self.region.sizes = (rows.len(), cols.len());
        self
    }

    /// Its diagonal, as a row.
    pub fn diagonal(mut self) -> Self {
        self.region.sizes = (1, self.rows().min(self.cols()));
        self.region.is_diagonal = true;
        self
    }
}
