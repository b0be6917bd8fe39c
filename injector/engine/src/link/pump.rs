//! Moving every client's pieces along, without waiting for any.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use gpu_offload_common::Reason;
use gpu_offload_cuda::{Context, Direction, Event, Result, Stream, lock};
use gpu_offload_protocol::server::{MOST_SLOTS, Step, StepResult, Task};

use super::transfer::{End, Port, Transfer};

/// For how long after the last progress the pump only yields. Then it sleeps for this share of the
/// time since, so a stopped client costs nothing and a slow one is not slowed much more.
const SPIN: Duration = Duration::from_millis(1);
const SLEEP_SHARE: u32 = 16;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// A GPU's link.
pub struct Link {
    pub(super) context: Context,
    /// The slots that all clients have pinned.
    pub(super) pinned: AtomicUsize,
    /// A stream for each [`Direction`], which all clients share. Pieces then arrive in the order that
    /// they were sent, and sooner than if the link had to switch between streams.
    streams: [Stream; 2],
    submitted: Mutex<Vec<Arc<Transfer>>>,
    state: Mutex<State>,
    thread: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    /// One for each client that has pieces left.
    queues: Vec<Queue>,
    /// For each stream, the pieces that are on it, each with the event that follows it.
    flights: [VecDeque<(Item, Event)>; 2],
    events: Vec<Event>,
}

struct Queue {
    port: Arc<Port>,
    /// Pieces with no slot yet. Uploads come second, so that downloads run beside those queued earlier.
    waiting: [VecDeque<Item>; 2],
    /// Those whose step the client has.
    posted: Vec<Item>,
    is_busy: [bool; MOST_SLOTS],
    /// The steps that the client has not been woken for.
    unannounced: usize,
}

/// A piece of a transfer, and its slot once it has one.
struct Item {
    transfer: Arc<Transfer>,
    index: usize,
    slot: usize,
}

impl Link {
    pub fn start(context: Context) -> Result<Arc<Self>> {
        let link = Arc::new(Self {
            context,
            pinned: AtomicUsize::new(0),
            streams: [context.stream()?, context.stream()?],
            submitted: Mutex::default(),
            state: Mutex::default(),
            thread: OnceLock::new(),
        });
        let pump = Arc::clone(&link);
        let thread = thread::Builder::new()
            .name("pump".into())
            .spawn(move || pump.pump());
        let thread = thread.or(Err(Reason::ThreadLimit))?;
        link.thread.get_or_init(|| thread.thread().clone());
        Ok(link)
    }

    /// Whether the context still works.
    pub fn is_sound(&self) -> bool {
        self.context
            .enter()
            .is_ok_and(|_current| self.streams[0].finish().is_ok())
    }

    pub(super) fn submit(&self, transfer: Arc<Transfer>) {
        // For a single piece, waking the pump takes longer than the piece. Whoever waits for it takes turns.
        let is_long = transfer.pieces.len() > 1;
        lock(&self.submitted).push(transfer);
        self.try_turn();
        if is_long {
            self.wake();
        }
    }

    /// Has the pump take turns until no piece is left.
    pub(super) fn wake(&self) {
        self.thread.get().inspect(|it| it.unpark());
    }

    /// Takes a turn, unless another thread is taking one.
    pub(super) fn try_turn(&self) {
        if let Ok(mut state) = self.state.try_lock() {
            self.turn(&mut state);
        }
    }

    fn pump(&self) {
        while self.context.bind().is_err() {
            thread::sleep(LONGEST_SLEEP);
        }
        let mut progressed = Instant::now();
        loop {
            let mut state = lock(&self.state);
            let (has_progressed, is_idle) = (self.turn(&mut state), state.queues.is_empty());
            drop(state);
            match progressed.elapsed() {
                _ if has_progressed => progressed = Instant::now(),
                _ if is_idle => {
                    thread::park();
                    progressed = Instant::now();
                }
                waited if waited < SPIN => thread::yield_now(),
                waited => thread::sleep(LONGEST_SLEEP.min(waited / SLEEP_SHARE)),
            }
        }
    }

    /// Does all that can be done without waiting, and says whether there was anything.
    fn turn(&self, state: &mut State) -> bool {
        let submitted = std::mem::take(&mut *lock(&self.submitted));
        let mut has_progressed = !submitted.is_empty();
        for transfer in submitted {
            let pieces = (0..transfer.pieces.len()).map(|index| Item {
                transfer: Arc::clone(&transfer),
                index,
                slot: 0,
            });
            let is_upload = transfer.task == Task::Gather && matches!(transfer.end, End::Device(_));
            state.queue_of(&transfer.port).waiting[usize::from(is_upload)].extend(pieces);
        }
        for direction in [Direction::Up, Direction::Down] {
            while let Some(item) = self.land(state, direction) {
                has_progressed = true;
                let queue = state.queue_of(&item.transfer.port);
                match direction {
                    Direction::Up => queue.finish(item),
                    Direction::Down => queue.post(item),
                }
            }
        }
        for place in 0..state.queues.len() {
            while let Some(item) = state.queues[place].take_answered() {
                has_progressed = true;
                match item.transfer.task == Task::Gather && item.transfer.is_wanted() {
                    true => self.carry(state, place, item, Direction::Up),
                    false => state.queues[place].finish(item),
                }
            }
            while let Some(item) = state.queues[place].assign_slot() {
                has_progressed = true;
                match item.transfer.task {
                    Task::Scatter | Task::Commit => self.carry(state, place, item, Direction::Down),
                    _ => state.queues[place].post(item),
                }
            }
            state.queues[place].announce();
        }
        state.queues.retain(Queue::has_pieces);
        has_progressed
    }

    /// Moves a piece between its buffer and its end in the server, or starts to.
    fn carry(&self, state: &mut State, place: usize, item: Item, direction: Direction) {
        let Item {
            transfer,
            index,
            slot,
        } = &item;
        let (piece, entry) = (&transfer.pieces[*index], transfer.array.number.bytes());
        let (buffer, bytes) = (transfer.port.channel.buffer(*slot), piece.entries() * entry);
        match &transfer.end {
            End::Device(whole) => {
                let stream = self.streams[direction as usize];
                let send = |event: Event| {
                    // SAFETY: a piece fits a buffer, which stays pinned until its transfer has ended.
                    unsafe { stream.start_copy(direction, buffer, whole.block(piece, entry)) }?;
                    event.record(stream).map(|()| event)
                };
                match state
                    .events
                    .pop()
                    .map_or_else(|| self.context.event(), Ok)
                    .and_then(send)
                {
                    Ok(event) => return state.flights[direction as usize].push_back((item, event)),
                    Err(fault) => {
                        transfer.note(Err(fault));
                        // The copy may be queued. If this fails too, the context runs nothing any more.
                        let _ = stream.finish();
                    }
                }
            }
            End::Server(whole) => {
                let start = (piece.cols.start * transfer.array.rows() + piece.rows.start) * entry;
                let mut whole = lock(whole);
                let own = whole[start..start + bytes].as_mut_ptr();
                let (from, to) = if direction == Direction::Up {
                    (buffer, own)
                } else {
                    (own, buffer)
                };
                // SAFETY: both have that many bytes. Whatever a client writes meanwhile are numbers too.
                unsafe { to.copy_from_nonoverlapping(from, bytes) };
            }
            End::None => {}
        }
        match direction {
            Direction::Up => state.queues[place].finish(item),
            Direction::Down => state.queues[place].post(item),
        }
    }

    /// The first piece on a stream, if it has arrived or never will.
    fn land(&self, state: &mut State, direction: Direction) -> Option<Item> {
        let flights = &mut state.flights[direction as usize];
        let (item, event) = flights.front()?;
        match event.has_passed() {
            Ok(has_passed) => has_passed.then_some(())?,
            Err(fault) => {
                item.transfer.note(Err(fault));
                let _ = self.streams[direction as usize].finish();
            }
        }
        let (item, event) = flights.pop_front()?;
        state.events.push(event);
        Some(item)
    }
}

impl State {
    fn queue_of(&mut self, port: &Arc<Port>) -> &mut Queue {
        let place = self
            .queues
            .iter()
            .position(|it| Arc::ptr_eq(&it.port, port));
        let place = place.unwrap_or_else(|| {
            self.queues.push(Queue {
                port: Arc::clone(port),
                waiting: Default::default(),
                posted: Vec::new(),
                is_busy: [false; MOST_SLOTS],
                unannounced: 0,
            });
            self.queues.len() - 1
        });
        &mut self.queues[place]
    }
}

impl Queue {
    fn has_pieces(&self) -> bool {
        self.is_busy.contains(&true) || self.waiting.iter().any(|it| !it.is_empty())
    }

    /// The next piece, if a slot is free for it. Those that are no longer wanted end here.
    fn assign_slot(&mut self) -> Option<Item> {
        loop {
            let waiting = self.waiting.iter_mut().find(|it| !it.is_empty())?;
            let slot = self.is_busy[..waiting[0].transfer.slots()]
                .iter()
                .position(|it| !it)?;
            let item = waiting.pop_front()?;
            if item.transfer.is_wanted() {
                self.is_busy[slot] = true;
                return Some(Item { slot, ..item });
            }
            item.transfer.finish_piece();
        }
    }

    /// Hands a piece to the client.
    fn post(&mut self, item: Item) {
        if !item.transfer.is_wanted() {
            return self.finish(item);
        }
        let (
            control,
            Transfer {
                task,
                array,
                pieces,
                ..
            },
        ) = (self.port.channel.control(), &*item.transfer);
        let step = Step {
            task: *task,
            region: array.region,
            piece: pieces[item.index].clone(),
        };
        control.slots[item.slot].step.send(&step);
        control.post(item.slot);
        self.posted.push(item);
        self.port.posted.store(self.posted.len(), Relaxed);
        self.unannounced += 1;
    }

    fn announce(&mut self) {
        if let Some(others) = std::mem::take(&mut self.unannounced).checked_sub(1) {
            let control = self.port.channel.control();
            control.caller.ring(1);
            // The caller may be busy with an earlier step.
            control
                .helpers
                .ring(others + usize::from(self.posted.len() > others + 1));
        }
    }

    /// The earliest piece that the client has dealt with, or never will.
    fn take_answered(&mut self) -> Option<Item> {
        let (slots, is_closed) = (&self.port.channel.control().slots, self.port.is_closed());
        let place =
            (self.posted.iter()).position(|it| is_closed || slots[it.slot].result.is_full())?;
        let item = self.posted.remove(place);
        self.port.posted.store(self.posted.len(), Relaxed);
        let result: Option<StepResult> = slots[item.slot].result.receive().flatten();
        let peak = result.unwrap_or(Err(Reason::GpuError)).map(f64::from_bits);
        item.transfer.note(peak.map_err(Into::into));
        Some(item)
    }

    fn finish(&mut self, item: Item) {
        self.is_busy[item.slot] = false;
        item.transfer.finish_piece();
    }
}
