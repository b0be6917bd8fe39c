//! Why a call stayed on the CPU.

macro_rules! reasons {
    ($($name:ident = $key:literal, $words:literal;)+) => {
        /// Why a call stayed on the CPU.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(u8)]
        pub enum Reason {
            $(#[doc = concat!($words, ".")] $name,)+
        }

        impl Reason {
            /// Every reason; `reason as usize` is its place here.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            /// Its name in reports. Scripts rely on these.
            pub const fn key(self) -> &'static str {
                match self {
                    $(Self::$name => $key,)+
                }
            }

            /// The reason in plain words.
            pub const fn words(self) -> &'static str {
                match self {
                    $(Self::$name => $words,)+
                }
            }
        }
    };
}

reasons! {
    TooSmall = "too_small", "too small to be worth moving";
    SmallGain = "small_gain", "predicted gain too small";
    StartUp = "start_up", "GPU start-up not yet worth it";
    Remeasured = "remeasured", "run on the CPU to check the prediction";
    NotCalibrated = "not_calibrated", "the profile has no timings for this routine";
    Nested = "nested", "made inside another call";
    InvalidArgument = "invalid_argument", "an argument is invalid";
    ShortWorkspace = "short_workspace", "a workspace may be too short, which is for the library to judge";
    NothingToCompute = "nothing_to_compute", "a size or alpha is zero";
    UnsupportedOption = "unsupported_option", "the GPU cannot serve one of its options";
    NotFinite = "not_finite", "the input holds NaN or infinity, or the result overflows";
    ExtremeScale = "extreme_scale", "the input is close to overflow or underflow";
    Singular = "singular", "the matrix is singular or nearly so, or not positive definite";
    NoConvergence = "no_convergence", "the GPU's solver did not converge";
    Borderline = "borderline", "rounding could change a rank, a count of eigenvalues or a tiny one";
    TooLarge = "too_large", "a size is beyond what the GPU libraries take";
    OutOfMemory = "out_of_memory", "the GPU has too little free memory for it";
    GpuBusy = "gpu_busy", "the GPU is busy or throttled";
    NoGpu = "no_gpu", "no usable GPU";
    MissingFunction = "missing_function", "this CUDA version lacks a function that it needs";
    GpuError = "gpu_error", "the GPU reported an error";
    NoRoomToVerify = "no_room_to_verify", "there is no memory for the copies that --verify needs";
    UnknownLibrary = "unknown_library", "the library's calling convention could not be established";
    HostMemory = "host_memory", "the job has too little memory or address space to spare";
    ReducedPrecision = "reduced_precision", "an environment variable forces reduced precision on the GPU";
    Aliased = "aliased", "an array that it writes overlaps another argument";
    RoundingMode = "rounding_mode", "the thread does not round to nearest";
    SmallStack = "small_stack", "too little of the thread's stack is left for offloading";
    Queued = "queued", "too many of the run's other calls were waiting for the GPU";
    OftenDeclined = "often_declined", "the GPU has turned down too many calls like it";
    FailedCheck = "failed_check", "the GPU's result failed its check";
    ThreadLimit = "thread_limit", "the job has too few threads to spare for the server";
    NotReused = "not_reused", "its matrix has not come again often enough to repay sending it";
    ServerLost = "server_lost", "the server ended or stopped answering";
    ExclusiveMode = "exclusive_mode", "the program uses CUDA itself, and the GPU admits only one process";
}
