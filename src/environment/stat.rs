//! What the kernel says of a process, by which the recorder names it and readers tell if it lives.

/// A process's or thread's `stat` file, from the end of its name on. The name may hold anything.
pub struct Stat(String);

impl Stat {
    pub fn read(directory: &str) -> Option<Self> {
        // One read gives all of the file.
        let (mut file, mut stat) = (std::fs::File::open(format!("/proc/{directory}/stat")).ok()?, [0; 1280]);
        let length = std::io::Read::read(&mut file, &mut stat).ok()?;
        Some(Self(String::from_utf8_lossy(&stat[..length]).rsplit_once(')')?.1.to_owned()))
    }

    /// Fields are numbered as in proc(5). The first that can be read is 3.
    pub fn field(&self, number: usize) -> Option<&str> {
        self.0.split_whitespace().nth(number - 3)
    }

    /// A main thread that called `pthread_exit` shows as a zombie while the others run.
    pub fn is_alive(&self) -> bool {
        self.field(3) != Some("Z") || self.number(20) != Some(1)
    }

    /// Whether this thread will never run the program's code again: it is exiting, or a signal is ending it.
    pub fn is_ending(&self) -> bool {
        /// `PF_EXITING` and `PF_SIGNALED` of the kernel's `sched.h`.
        const ENDING_FLAGS: u64 = 0x4 | 0x400;
        /// Whatever ends a process makes `SIGKILL` pending in each of its other threads.
        const PENDING_KILL: u64 = 1 << 8;
        let has = |field, bits| self.number(field).is_some_and(|word| word & bits != 0);
        has(9, ENDING_FLAGS) || has(31, PENDING_KILL)
    }

    pub fn parent(&self) -> Option<u32> {
        self.field(4)?.parse().ok()
    }

    /// The start time, as in a [`ProcessId`](ranktrace_model::ProcessId).
    pub fn started(&self) -> Option<u64> {
        self.number(22)
    }

    pub fn number(&self, number: usize) -> Option<u64> {
        self.field(number)?.parse().ok()
    }
}
