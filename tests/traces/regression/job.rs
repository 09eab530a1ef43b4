//! A job of ten steps, each of computation, a send and an `MPI_Allreduce`. Times are in milliseconds.
//!
//! Its binaries do not exist, so a frame is known by its module's name alone, as in a stripped program.

use std::sync::atomic::{AtomicI64, Ordering};

use ranktrace_model::usage::*;
use ranktrace_model::*;
use ranktrace_regression::*;
use ranktrace_trace::{Catalog, Silent};

use crate::build::*;

const MS: u64 = 1_000_000;
const STEPS: u64 = 10;

#[derive(Clone)]
pub struct Job {
    pub command: Vec<&'static str>,
    pub has_mpi: bool,
    /// Each rank's time on a core.
    pub work: Vec<u64>,
    pub asleep: u64,
    pub preempted: u64,
    /// In `MPI_Allreduce`, beyond the wait for the slowest rank.
    pub in_mpi: u64,
    /// Each step's sends, by the frame that makes them.
    pub sends: Vec<(&'static str, u64)>,
    pub bytes: u64,
    pub polls: u32,
    /// How often a second thread waits for a lock, and for how long in all.
    pub lock: (u64, u64),
    pub megabytes: u64,
    /// For each millisecond of work.
    pub instructions: Option<Counter>,
    pub per_millisecond: u64,
    /// Whether samples shared the counts out.
    pub apportioned: bool,
    pub has_perf: bool,
    pub on_one_core: bool,
    /// What each step's computation begins with: regions, each with its time.
    pub regions: Vec<(&'static str, u64)>,
    /// Of every frame.
    pub address: u64,
    pub build: u8,
    /// The last rank's time before `MPI_Init`.
    pub startup: u64,
}

pub fn job() -> Job {
    Job {
        command: vec!["/home/ada/build/app"],
        has_mpi: true,
        work: vec![400, 400],
        asleep: 0,
        preempted: 0,
        in_mpi: 20,
        sends: vec![("halo", 1)],
        bytes: 1000,
        polls: 0,
        lock: (0, 0),
        megabytes: 100,
        instructions: None,
        per_millisecond: 1_000_000,
        apportioned: false,
        has_perf: true,
        on_one_core: false,
        regions: Vec::new(),
        address: 0x1230,
        build: 1,
        startup: 0,
    }
}

struct Writer<'a> {
    job: &'a Job,
    recorded: Recorded,
    modules: Vec<&'static str>,
    us: i64,
}

impl Writer<'_> {
    fn frame(&mut self, name: &'static str) -> Frame {
        let id = self.modules.iter().position(|known| *known == name).unwrap_or_else(|| {
            let (id, path) = (self.modules.len() as u32, format!("/home/ada/absent/{name}").into());
            self.recorded.note(
                self.us,
                Note::Module(Module {
                    id: ranktrace_model::ModuleId(id),
                    path,
                    build_id: vec![self.job.build],
                    ..Module::default()
                }),
            );
            self.modules.push(name);
            id as usize
        });
        crate::build::native(id as u32, self.job.address)
    }

    fn site(&mut self, call: Function, name: &'static str) -> SiteId {
        let frames = [self.frame(name), self.frame("main")];
        self.recorded.site(self.us, call, &frames)
    }

    fn call(&mut self, call: Function, name: &'static str, us: u64, events: &[Event]) -> SiteId {
        let site = self.site(call, name);
        self.recorded.event(self.us, Event::Enter { call, site });
        events.iter().for_each(|&event| self.recorded.event(self.us, event));
        self.us += us as i64;
        self.recorded.leave(self.us, call, Outcome::Returned);
        site
    }
}

impl Job {
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    /// No two calls give the same run.
    pub fn processes(&self) -> Vec<Recorded> {
        static RUNS: AtomicI64 = AtomicI64::new(0);
        let later = RUNS.fetch_add(1, Ordering::Relaxed);
        let processes = (0..self.work.len() as u32).map(|number| self.process(number).delayed(later * 100_000_000));
        let reborn = |mut process: Recorded| {
            process.header.id.started += later as u64;
            process
        };
        processes.map(reborn).collect()
    }

    fn process(&self, number: u32) -> Recorded {
        let size = self.work.len() as u32;
        let recorded = if self.has_mpi { rank(number, size) } else { process(100) };
        let mut out = Writer { job: self, recorded, modules: Vec::new(), us: 0 };
        let work = self.work[number as usize];
        let spinning = if self.has_mpi { self.work.iter().max().unwrap() - work + self.in_mpi } else { 0 };
        if self.has_mpi {
            out.call(Function::MPI_Init, "main", 1000, &[]);
        }
        // Sites are numbered in the order of time.
        out.site(Function::pthread_mutex_lock, "logger");
        let (start, mut reduce) = (out.us, None);
        for _ in 0..STEPS {
            self.regions.iter().fold(out.us, |start, &(name, ms)| {
                let (region, end) = (out.recorded.begin(start, None, name), start + 1000 * ms as i64);
                out.recorded.end(end, &region);
                end
            });
            out.us += (1000 * (work + self.asleep + self.preempted) / STEPS) as i64;
            if !self.has_mpi {
                out.call(Function::pthread_barrier_wait, "step", 0, &[]);
                continue;
            }
            let send =
                Event::Send { comm: WORLD, to: WorldRank(((number + 1) % size) as i32), tag: 0, bytes: self.bytes };
            for &(name, count) in &self.sends {
                for _ in 0..count {
                    out.call(Function::MPI_Send, name, 0, &[send]);
                }
            }
            let polled = Event::Polled { site: out.site(Function::MPI_Test, "halo"), count: self.polls, ns: 0 };
            out.call(Function::MPI_polling, "halo", 0, &[polled]);
            let collective = Event::Collective { object: WORLD, root: WorldRank(0), bytes: 8 };
            reduce = Some(out.call(Function::MPI_Allreduce, "total", 1000 * spinning / STEPS, &[collective]));
        }
        if self.has_mpi {
            out.call(Function::MPI_Finalize, "main", 1000, &[]);
        }
        let end = std::mem::replace(&mut out.us, start);
        out.recorded.thread = 1;
        for _ in 0..self.lock.0 {
            out.call(Function::pthread_mutex_lock, "logger", 1000 * self.lock.1 / self.lock.0, &[]);
        }
        out.recorded.records.sort_by(|a, b| a.time.total_cmp(&b.time));
        (out.us, out.recorded.thread) = (end, 0);
        let Frame::Native { module, offset } = out.frame("solve") else { unreachable!() };
        let mut usage = self.usage(number, crate::build::sample(module.0, offset), reduce, spinning);
        usage.resources.real_ns = 1000 * end as u64 + if number + 1 == size { self.startup * MS } else { 0 };
        out.recorded.note(end, Note::Usage(Box::new(usage)));
        let header = &mut out.recorded.header;
        header.command = self.command.iter().map(ToString::to_string).collect();
        (header.host, header.heartbeat_ns) = ("secret-host".into(), header.started_ns + 1000 * end);
        out.recorded
    }

    fn usage(&self, number: u32, hot: StackId, reduce: Option<SiteId>, spinning: u64) -> Usage {
        let work = self.work[number as usize];
        let resources = Resources {
            real_ns: (work + spinning + self.asleep + self.preempted) * MS,
            user_ns: (work + spinning) * MS,
            max_rss_bytes: self.megabytes * 1_000_000,
            involuntary_switches: self.preempted / 4,
            ..Resources::default()
        };
        let mut usage = Usage { resources, cpus: vec![if self.on_one_core { 0 } else { number }], ..Usage::default() };
        if !self.has_perf {
            return usage;
        }
        (usage.sample_ns, usage.sampled_threads, usage.apportioned) = (5 * MS, 1, self.apportioned);
        usage.counters.push(Counter { name: "task-clock".into(), ..Counter::default() });
        usage.counters.extend(self.instructions.clone());
        let off = |ms| KernelTime { count: 1, own_ns: ms * MS, inclusive_ns: ms * MS };
        let computing = Tally {
            counts: vec![work * MS, work * self.per_millisecond],
            kernel: [(KernelGroup::Blocked, off(self.asleep)), (KernelGroup::Preempted, off(self.preempted))].into(),
            samples: [(hot, work / 5)].into(),
            ..Tally::default()
        };
        usage.tallies.insert((Some(0), Section::Between(reduce, None)), computing);
        let spun = Tally { counts: vec![spinning * MS, spinning * 5_000_000], ..Tally::default() };
        usage.tallies.extend(reduce.map(|site| ((Some(0), Section::Call(site)), spun)));
        usage
    }
}

pub fn gathered(processes: &[Recorded]) -> TraceRuns {
    gather(&Catalog::open(&[trace(processes)]).unwrap(), &Silent)
}

pub fn runs(jobs: &[Job]) -> TraceRuns {
    gathered(&jobs.iter().flat_map(Job::processes).collect::<Vec<_>>())
}

pub fn baseline_json(jobs: &[Job]) -> String {
    Baseline::learn(&runs(jobs)).to_json().unwrap()
}

/// As read back from its file.
pub fn baseline(jobs: &[Job]) -> Baseline {
    Baseline::parse(&baseline_json(jobs)).unwrap()
}

/// Five runs, whose first rank's work varies by `spread` thousandths.
pub fn five(job: &Job, spread: i64) -> Vec<Job> {
    let scaled = |work: u64, step: i64| (work as i64 * (2000 + step * spread) / 2000) as u64;
    Vec::from([-2, -1, 0, 1, 2].map(|step| job.with(|job| job.work[0] = scaled(job.work[0], step))))
}

/// Thresholds under which one short run can pass.
pub const LENIENT: &str = "thresholds = { time = '30%', imbalance = '30%' }\n";

pub fn ruled(baseline: &Baseline, jobs: &[Job], rules: &str) -> CheckResult {
    check(baseline, &runs(jobs), &Rules::parse(rules).unwrap())
}

/// What has moved by more than its threshold, as `verdict metric function path`, in the outcome's order.
pub fn findings(baseline: &Baseline, jobs: &[Job], rules: &str) -> Vec<String> {
    let outcome = ruled(baseline, jobs, rules);
    assert_ne!(outcome.verdict, Verdict::Error, "{outcome:?}");
    let found = outcome.programs.iter().flat_map(|one| &one.comparisons);
    let found = found.filter(|one| one.verdict != Verdict::Pass && !one.is_within_threshold);
    let words = |one: &Comparison| {
        let place = one.function.iter().chain(&one.region).chain(one.path.iter().flat_map(|path| path.first()));
        place.fold(format!("{:?} {:?}", one.verdict, one.metric), |line, word| line + " " + word)
    };
    found.map(words).collect()
}
