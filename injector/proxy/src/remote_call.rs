//! A call that is under way in the program, as the router sees it.

use std::cell::{OnceCell, RefCell};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::slice;

use gpu_offload_call::{Call, Refusal, View, lapack_is_ilp64};
use gpu_offload_common::symbol::Form;
use gpu_offload_common::table::{Arg, Kind, MAX_ARGS};
use gpu_offload_common::{Reason, Shape};
use gpu_offload_protocol::control::Plain;
use gpu_offload_router::{Arguments, Intercepted};
use gpu_offload_stub::{Action, Frame};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::hook::{COPIED, COPY, FINISH, Message, SLOT_BYTES};
use crate::memory;
use crate::mirror::Mirror;
use crate::program::Function;

/// A thread of the program, which is waiting in the hook.
pub struct Caller {
    /// Its process.
    pub pid: i32,
    socket: OwnedFd,
    /// What it last said.
    pub message: Box<Message>,
}

impl Caller {
    /// One that has just connected.
    pub fn new(pid: i32, socket: OwnedFd) -> Option<Self> {
        let message = receive(&socket)?;
        Some(Self {
            pid,
            socket,
            message,
        })
    }

    /// Lets it go on.
    pub fn finish(&mut self, action: Action) {
        self.message.words[0] = action as usize;
        self.tell(FINISH);
    }

    /// Has it call a function with the message's words, and waits for that.
    fn order(&mut self, function: usize) -> Option<()> {
        self.tell(function)?;
        receive(&self.socket).map(|it| self.message = it)
    }

    fn tell(&mut self, function: usize) -> Option<usize> {
        self.message.function = function;
        send(&self.socket, self.message.bytes(), SendFlags::NOSIGNAL).ok()
    }
}

fn receive(socket: &OwnedFd) -> Option<Box<Message>> {
    let fill = |bytes: &mut [u8]| match rustix::io::retry_on_intr(|| {
        recv(socket, &mut *bytes, RecvFlags::empty())
    }) {
        Ok((length, _)) if length == bytes.len() => Ok(()),
        _ => Err(()),
    };
    Message::filled(fill).ok()
}

/// Its call.
pub struct RemoteCall<'a> {
    /// Who has made it.
    pub caller: RefCell<Caller>,
    /// The copies of its arrays, once they have been fetched.
    pub mirror: OnceCell<Mirror>,
    program: &'static Path,
    function: &'a Function,
    frame: Box<Frame>,
    /// Its arguments. Those that are no arrays but are passed by address point into `_cells`.
    words: [usize; MAX_ARGS + 1],
    _cells: Vec<[u8; 16]>,
}

impl<'a> RemoteCall<'a> {
    /// Reads it. If that fails, the caller goes on in its own code.
    pub fn new(caller: Caller, program: &'static Path, function: &'a Function) -> Option<Self> {
        let (pid, form) = (caller.pid, function.symbol.spelling.form);
        let mut frame = Box::new(MaybeUninit::<Frame>::zeroed());
        // SAFETY: a frame is only integers, and its padding has been cleared.
        let frame = unsafe {
            let bytes = slice::from_raw_parts_mut(frame.as_mut_ptr().cast(), size_of::<Frame>());
            memory::read(pid, caller.message.frame, bytes).then_some(())?;
            frame.assume_init()
        };
        let mut stack = [[0; 8]; MAX_ARGS];
        let stack = &mut stack[..function.layout.stack_words().min(MAX_ARGS)];
        memory::read(pid, caller.message.stack + 8, stack.as_flattened_mut()).then_some(())?;
        let mut all = frame
            .integers
            .into_iter()
            .chain(stack.iter().copied().map(usize::from_le_bytes));
        let mut words = [0; MAX_ARGS + 1].map(|none| all.next().unwrap_or(none));
        let mut cells = vec![[0; 16]; MAX_ARGS];
        for ((arg, place), cell) in function.symbol.routine.words(form).zip(&mut cells) {
            if !is_array(arg) && (form == Form::Fortran || matches!(arg.kind, Kind::Scalar(_))) {
                // It may be shorter, and at the end of a mapping.
                memory::read(pid, words[usize::from(place)], cell);
                words[usize::from(place)] = cell.as_ptr().expose_provenance();
            }
        }
        Some(Self {
            caller: caller.into(),
            mirror: OnceCell::new(),
            program,
            function,
            frame,
            words,
            _cells: cells,
        })
    }

    fn arguments(&self) -> Arguments<'_> {
        let (registers, stack) = self
            .words
            .split_first_chunk()
            .expect("there are more words than registers");
        Arguments::new(registers, self.frame.floats(), stack.as_ptr())
    }

    /// Makes a small call in the routine's own code. Its arrays are the program's, but for those that are
    /// `is_ours`, which go there and whose first entries come back.
    fn make(&self, call: &Call, is_ours: fn(&Arg) -> bool) -> Option<()> {
        let (caller, mut cells) = (&mut *self.caller.borrow_mut(), [0; MAX_ARGS]);
        let message = &mut *caller.message;
        message.words = call.fortran_words(&mut cells);
        // A workspace has one entry even in a query, where its length is negative.
        // SAFETY: our own arrays have at least that, and nothing else uses them meanwhile.
        let bytes = |view: View| unsafe {
            slice::from_raw_parts_mut(view.at(0, 0), view.bytes().max(view.number().bytes()))
        };
        let args = || call.shape().routine.args().enumerate();
        for (index, arg) in args().filter(|(_, arg)| !is_array(arg) || is_ours(arg)) {
            let cell = cells[index].to_le_bytes();
            let contents = if is_array(arg) {
                &*bytes(call.view(arg.name))
            } else {
                &cell
            };
            message.slots[index]
                .get_mut(..contents.len())?
                .copy_from_slice(contents);
            message.words[index] =
                message.address + std::mem::offset_of!(Message, slots) + index * SLOT_BYTES;
        }
        // SAFETY: the trampoline's hook has set it.
        caller.order(unsafe { self.frame.target.assume_init() })?;
        for (index, arg) in args().filter(|(_, arg)| is_status(arg)) {
            let contents = bytes(call.view(arg.name));
            contents.copy_from_slice(&caller.message.slots[index][..contents.len()]);
        }
        Some(())
    }

    /// BLAS has no arrays of integers, so the width matters only where both readings of the arguments are
    /// valid and differ. Even then the wide one is wrong if its arrays are not there.
    fn can_be_read_as_narrow(&self) -> bool {
        let (Ok(narrow), Ok(wide)) = (self.decode(false), self.decode(true)) else {
            return true;
        };
        let is_there = |view: View| {
            let fits = (view.stride() as f64) * (view.cols() as f64) < (1_u64 << 56) as f64;
            let last = || view.at(view.rows() - 1, view.cols() - 1).addr();
            view.rows().min(view.cols()) == 0
                || (fits && memory::read(self.caller.borrow().pid, last(), &mut [0]))
        };
        let views = |call: &Call| Vec::from_iter(call.views().map(|it| it.1));
        (narrow.shape(), views(&narrow)) == (wide.shape(), views(&wide))
            || !views(&wide).into_iter().all(is_there)
    }
}

fn is_status(arg: &Arg) -> bool {
    matches!(arg.kind, Kind::Work(_) | Kind::Info)
}

fn is_array(arg: &Arg) -> bool {
    arg.array().is_some() || is_status(arg)
}

impl Intercepted for RemoteCall<'_> {
    fn shape(&self) -> Shape {
        // SAFETY: each argument that is read points to a cell.
        unsafe { self.function.layout.shape(&self.arguments()) }
    }

    fn library(&self) -> &'static Path {
        self.program
    }

    fn is_ilp64(&self) -> Option<bool> {
        let symbol = self.function.symbol;
        if symbol.spelling.is_ilp64() {
            Some(true)
        } else if symbol.routine.has_cblas() {
            self.can_be_read_as_narrow().then_some(false)
        } else {
            let test = || lapack_is_ilp64(symbol.routine, |it| _ = self.make(it, |_| true));
            *self.function.is_ilp64.get_or_init(test)
        }
    }

    fn decode(&self, is_ilp64: bool) -> Result<Call, Refusal> {
        // SAFETY: as for the shape. The router reads the arrays only where it has fetched them to.
        unsafe { self.function.layout.decode(&self.arguments(), is_ilp64) }
    }

    fn rounds_to_nearest(&self) -> bool {
        self.frame.rounds_to_nearest()
    }

    fn query(&self, query: &Call) {
        // If the caller has gone, the workspaces seem too short.
        self.make(query, is_status);
    }

    fn fetch(&self, call: &Call) -> Result<Call, Reason> {
        let mirror = Mirror::new(self.caller.borrow().pid, call)?;
        Ok(self.mirror.get_or_init(|| mirror).call)
    }

    fn store(&self) -> Result<(), Reason> {
        let caller = &mut *self.caller.borrow_mut();
        let changes = self
            .mirror
            .get()
            .and_then(Mirror::list_changes)
            .ok_or(Reason::HostMemory)?;
        caller.message.words[..3].copy_from_slice(&changes);
        let is_done = caller.order(COPY).is_some() && caller.message.words[0] == COPIED;
        is_done.then_some(()).ok_or(Reason::HostMemory)
    }
}
