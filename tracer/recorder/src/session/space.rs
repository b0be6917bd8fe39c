//! What lies where in a process, and what that means for a call.

use std::rc::Rc;

use gpu_offload_ebpf::{Key, file_of};
use gpu_offload_format::Reach;
use gpu_offload_probe::kernel::layout::Convention;
use gpu_offload_procfs::mappings::Mapping;

use super::files::Mapped;

/// A probed file.
pub struct Attachment {
    pub mapped: Rc<Mapped>,
    /// Its place in the summary.
    pub library: u32,
    /// When its probes began to count.
    pub since_ns: u64,
}

#[derive(Default)]
pub struct Space {
    /// In order of address.
    pub regions: Vec<(Mapping, Rc<Mapped>)>,
    /// By the file's number in the process.
    pub attachments: Vec<Attachment>,
    pub executable: Option<(u64, u64)>,
    pub privileged: bool,
}

/// Where a call came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A file with no BLAS in it, so the call is inside no other.
    Program,
    /// Code that is not BLAS, in a file that has some.
    Beside,
    /// BLAS itself.
    Library,
}

impl Space {
    /// The file at an address, and the offset in it.
    pub fn at(&self, address: u64) -> Option<(&Rc<Mapped>, u64)> {
        let (mapping, mapped) = self.regions[..self
            .regions
            .partition_point(|(m, _)| m.range.start <= address)]
            .last()?;
        mapping
            .range
            .contains(&address)
            .then(|| (mapped, mapping.offset_of(address)))
    }

    /// An open file would keep the job's script from unmounting or, on NFS, deleting it.
    pub fn close_files(&mut self) {
        let regions = self.regions.iter_mut().map(|(_, mapped)| mapped);
        let attached = self.attachments.iter_mut().map(|it| &mut it.mapped);
        for mapped in regions.chain(attached).filter(|it| it.file.is_some()) {
            *mapped = Rc::new(Mapped {
                file: None,
                ..Mapped::clone(mapped)
            });
        }
    }

    /// Where an offset of the probed file with this number lies.
    pub fn address_of(&self, file: usize, offset: u64) -> Option<u64> {
        let probed = &self.attachments.get(file)?.mapped;
        let mut regions = self.regions.iter().filter(|it| Rc::ptr_eq(&it.1, probed));
        regions.find_map(|(it, _)| {
            Some(it.range.start + offset.checked_sub(it.offset)?).filter(|at| it.range.contains(at))
        })
    }

    pub fn number_of(&self, mapped: &Rc<Mapped>) -> Option<usize> {
        self.attachments
            .iter()
            .position(|attachment| Rc::ptr_eq(&attachment.mapped, mapped))
    }

    pub fn attachment(&self, key: &Key) -> Option<&Attachment> {
        self.attachments.get(file_of(key.function))
    }

    pub fn origin(&self, key: &Key) -> Origin {
        match self.at(key.caller) {
            Some((mapped, offset)) if mapped.image.is_inner_code(offset) => Origin::Library,
            Some((mapped, _)) if !mapped.has_blas() => Origin::Program,
            _ => Origin::Beside,
        }
    }

    /// Whether `run` would have been given the call.
    pub fn reach(&self, callee: &Mapped, convention: Convention, depth: u8) -> Reach {
        let mut functions = callee.image.functions.iter();
        let is_redirectable = functions.any(|it| it.convention == convention && it.is_redirectable);
        // A program that is all in one file has no loader to preload anything.
        let is_static = (self.regions.iter()).all(|(_, it)| Some(it.inode) == self.executable);
        match depth {
            1.. => Reach::Internal,
            _ if self.privileged => Reach::Privileged,
            _ if !is_redirectable => Reach::Other,
            _ if is_static => Reach::Proxy,
            _ => Reach::Preload,
        }
    }
}
