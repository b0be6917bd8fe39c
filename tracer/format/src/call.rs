//! A row of a trace.

use gpu_offload_common::Shape;

/// One call, or `count` short calls of one shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    /// When the first call began, in nanoseconds of Unix time. The file keeps microseconds.
    pub start_ns: i64,
    /// The time of the row's calls together, with the calls made inside them.
    pub duration_ns: u64,
    /// How many calls were seen.
    pub count: u64,
    /// The caller's place in [`Summary::processes`](crate::Summary::processes).
    pub process: u32,
    /// The calling thread.
    pub tid: u32,
    /// The routine, options and sizes. Only the routine is known if `cut` is [`Cut::Start`].
    pub shape: Shape,
    /// For each of [`Shape::OPERANDS`], how many calls before seem to have read it unchanged, up to 15.
    pub repeats: [u8; 2],
    /// 0 for a call that the program made, more for one made inside another traced call.
    pub depth: u8,
    /// The place in [`Summary::libraries`](crate::Summary::libraries) of the file that was called.
    pub library: u32,
    /// Whether a preloaded library can take the call.
    pub reach: Reach,
    /// Which part of the call was not seen.
    pub cut: Cut,
    /// How many calls each one that was seen stands for: 1 unless the probe was resting.
    pub weight: f64,
    /// The standard error of `duration_ns * weight`. Those of several rows add in quadrature.
    pub error_ns: u64,
}

impl Call {
    /// One whole call by a program, which a preload can take. All that is not given is zero.
    pub const fn new(shape: Shape, start_ns: i64, duration_ns: u64) -> Self {
        Self {
            start_ns,
            duration_ns,
            count: 1,
            process: 0,
            tid: 0,
            shape,
            repeats: [0; 2],
            depth: 0,
            library: 0,
            reach: Reach::Preload,
            cut: Cut::None,
            weight: 1.0,
            error_ns: 0,
        }
    }

    /// The number of calls that the row stands for.
    pub fn weighted_count(&self) -> f64 {
        self.count as f64 * self.weight
    }

    /// The least and the most that this can be. A weighted count is a time divided by the duration of one call,
    /// which can be off by `resolution_ns`.
    pub fn count_range(&self, resolution_ns: u64) -> [f64; 2] {
        let error = resolution_ns as f64 * self.count as f64 / self.duration_ns.max(1) as f64;
        let factor = if self.weight == 1.0 { 1.0 } else { 1.0 + error };
        [
            self.weighted_count() / factor,
            self.weighted_count() * factor,
        ]
    }

    /// The time that the row stands for.
    pub fn weighted_ns(&self) -> f64 {
        self.duration_ns as f64 * self.weight
    }
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $key:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$about])* $variant,)+
        }

        impl $name {
            /// Every value; `value as usize` is its place here.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The word for it in a trace.
            pub const fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)+
                }
            }

            /// The inverse of `key`.
            pub fn from_key(key: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.key() == key)
            }
        }
    };
}

words! {
    /// Whether a call can be offloaded, and if not, why not. Only older traces say `Static`, `Direct` or `Julia`.
    Reach {
        /// The shim can take it.
        Preload = "preload",
        /// The call was made inside a library.
        Internal = "internal",
        /// The routine is linked into the program.
        Static = "static",
        /// The caller looked the routine up in one given library, as ctypes does.
        Direct = "direct",
        /// Julia binds its libraries so that a preload is passed over.
        Julia = "julia",
        /// The program is set-uid or has file capabilities, so the loader ignores preloads.
        Privileged = "privileged",
        /// The routine cannot be redirected, or the trace gives a reason that this release does not know.
        Other = "other",
        /// The program is statically linked, and the launcher can take the call from outside.
        Proxy = "proxy",
    }
}

impl Reach {
    /// Whether `run` gets such a call.
    pub fn is_reached(self) -> bool {
        matches!(self, Self::Preload | Self::Proxy)
    }
}

words! {
    /// Which part of a call was not seen.
    Cut {
        /// All of it was seen.
        None = "none",
        /// It was under way when watching began. Its sizes are unknown, and it took longer.
        Start = "start",
        /// It had not returned when watching ended, or it left by an exception or `longjmp`.
        End = "end",
        /// It began while its probe was resting. Its shape and duration are those of a like call
        /// that was seen whole, and its weight gives the time that was measured.
        Inferred = "inferred",
    }
}
