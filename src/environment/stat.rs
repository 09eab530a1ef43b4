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
