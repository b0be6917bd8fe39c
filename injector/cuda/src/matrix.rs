//! A matrix in device memory.

use std::ops::Range;
use std::sync::Arc;

use gpu_offload_call::NumberType;
use gpu_offload_common::{Precision, Reason};
use gpu_offload_kernels::Array;

use crate::Rectangle;
use crate::fault::{Result, require};
use crate::memory::{Block, Pool};

/// A column-major matrix on the device, or a part of one. Clones share their entries.
#[derive(Clone, Debug)]
pub struct Matrix {
    memory: Arc<Block>,
    address: u64,
    rows: usize,
    cols: usize,
    stride: usize,
    number: NumberType,
}

impl Matrix {
    /// A matrix with no padding, holding anything.
    pub fn new(pool: &Pool, rows: usize, cols: usize, number: NumberType) -> Result<Self> {
        require(rows.max(cols) < i32::MAX as usize, Reason::TooLarge)?;
        let bytes = (rows * cols)
            .checked_mul(number.bytes())
            .filter(|&bytes| bytes < 1 << 60);
        let block = pool.take(bytes.ok_or(Reason::TooLarge)?)?;
        Ok(Self {
            address: block.address(),
            memory: Arc::new(block),
            rows,
            cols,
            stride: rows.max(1),
            number,
        })
    }

    /// Its rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Its columns.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The type of its entries.
    pub fn number(&self) -> NumberType {
        self.number
    }

    /// The size of its entries together.
    pub fn bytes(&self) -> usize {
        self.rows * self.cols * self.number.bytes()
    }

    /// Whether it has no padding.
    pub fn is_packed(&self) -> bool {
        self.stride == self.rows
    }

    /// See [`Block::detach`].
    pub fn detach(&self) {
        self.memory.detach();
    }

    /// Panics for a matrix of integers.
    pub fn precision(&self) -> Precision {
        match self.number {
            NumberType::Float(precision) => precision,
            _ => panic!("integers have no precision"),
        }
    }

    /// Panics if the block reaches outside.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        let offset = (cols.start * self.stride + rows.start) * self.number.bytes();
        Self {
            address: self.address + offset as u64,
            rows: rows.len(),
            cols: cols.len(),
            ..self.clone()
        }
    }

    /// Another matrix within the entries of one with no padding, from the entry at `offset` on.
    /// Panics if it reaches outside.
    pub fn window(&self, offset: usize, (rows, cols): (usize, usize), stride: usize) -> Self {
        assert!(self.is_packed() && rows <= stride && stride < i32::MAX as usize);
        assert!(offset + (cols - 1) * stride + rows <= self.rows * self.cols);
        let address = self.address + (offset * self.number.bytes()) as u64;
        Self {
            address,
            rows,
            cols,
            stride,
            ..self.clone()
        }
    }

    /// Its first rows.
    pub fn top(&self, rows: usize) -> Self {
        self.block(0..rows, 0..self.cols)
    }

    /// What is below its first rows.
    pub fn below(&self, rows: usize) -> Self {
        self.block(rows..self.rows, 0..self.cols)
    }

    /// Some of its columns.
    pub fn columns(&self, cols: Range<usize>) -> Self {
        self.block(0..self.rows, cols)
    }

    /// Its diagonal, as a row.
    pub fn diagonal(&self) -> Self {
        Self {
            rows: 1,
            cols: self.rows.min(self.cols),
            stride: self.stride + 1,
            ..self.clone()
        }
    }

    /// Where it begins on the device.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// It, as our kernels take it.
    pub fn array(&self) -> Array {
        Array {
            address: self.address,
            rows: self.rows,
            cols: self.cols,
            stride: self.stride,
        }
    }

    /// It, as copies take it.
    pub fn rectangle(&self) -> Rectangle {
        let entry = self.number.bytes();
        Rectangle {
            address: self.address,
            column_bytes: self.rows * entry,
            stride_bytes: self.stride * entry,
            cols: self.cols,
        }
    }

    /// Its address, as CUDA's libraries take it.
    pub fn ptr<T>(&self) -> *mut T {
        self.address as *mut T
    }

    /// Its rows, likewise.
    pub fn m(&self) -> i32 {
        self.rows as i32
    }

    /// Its columns, likewise.
    pub fn n(&self) -> i32 {
        self.cols as i32
    }

    /// Its leading dimension, likewise.
    pub fn ld(&self) -> i32 {
        self.stride as i32
    }
}
