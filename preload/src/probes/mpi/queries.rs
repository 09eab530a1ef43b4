//! What we ask of MPI ourselves. Every query is local: it sends nothing and waits for no other process.
//!
//! A bad handle would fire the program's error handler, so the caller owes handles that are known to be good.

use std::ffi::{CStr, c_int};

use ranktrace_model::function::Kind;
use ranktrace_model::{Members, Peer, World};

use super::library::Library;
use super::parts::Parts;
use crate::runtime::own_stack;

macro_rules! queries {
    ($($field:ident $name:literal,)*) => {
        pub struct Queries {
            $($field: Option<usize>,)*
        }

        impl Queries {
            pub fn new(mpi: &Parts) -> Self {
                Self { $($field: mpi.address_of(concat!("PMPI_", $name)),)* }
            }
        }
    };
}

queries! {
    cart_shift "Cart_shift",
    cartdim_get "Cartdim_get",
    comm_group "Comm_group",
    comm_remote_group "Comm_remote_group",
    comm_test_inter "Comm_test_inter",
    dist_graph_neighbors "Dist_graph_neighbors",
    dist_graph_neighbors_count "Dist_graph_neighbors_count",
    error_class "Error_class",
    file_get_group "File_get_group",
    get_count_c "Get_count_c",
    get_library_version "Get_library_version",
    graph_neighbors "Graph_neighbors",
    graph_neighbors_count "Graph_neighbors_count",
    group_free "Group_free",
    group_from_session_pset "Group_from_session_pset",
    group_rank "Group_rank",
    group_size "Group_size",
    group_translate_ranks "Group_translate_ranks",
    query_thread "Query_thread",
    test_cancelled "Test_cancelled",
    topo_test "Topo_test",
    type_size_c "Type_size_c",
    type_size_x "Type_size_x",
    win_get_group "Win_get_group",
}

/// Calls a query with these inputs and then a pointer to one output, which it returns on success.
fn ask<T: Default>(query: Option<usize>, inputs: &[u64]) -> Option<T> {
    let mut output = T::default();
    let mut words = [0; 5];
    words[..inputs.len()].copy_from_slice(inputs);
    words[inputs.len()] = &raw mut output as u64;
    call(query, &words).map(|()| output)
}

/// Calls a query of at most seven arguments.
fn call(query: Option<usize>, arguments: &[u64]) -> Option<()> {
    type Query = extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> c_int;
    let [a, b, c, d, e, f, g] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: each use in this module gives the query its own arguments, and spare ones do no harm.
    let status = unsafe { std::mem::transmute::<usize, Query>(query?)(a, b, c, d, e, f, g) };
    (status == 0).then_some(())
}

/// Where the group of all ranks is to be had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorldSource {
    CommWorld,
    Session(u64),
}

/// Freed at once: MPICH complains at its end of any that are left.
struct Group<'a>(u64, &'a Queries);

impl Drop for Group<'_> {
    fn drop(&mut self) {
        call(self.1.group_free, &[&raw mut self.0 as u64]);
    }
}

impl Group<'_> {
    fn size(&self) -> Option<u32> {
        ask(self.1.group_size, &[self.0])
    }

    fn rank(&self) -> Option<u32> {
        ask(self.1.group_rank, &[self.0])
    }

    fn members(&self, world: &Self) -> Option<Members> {
        let size = self.size()?;
        let (ranks, mut translated) = own_stack::run(|| (Vec::from_iter(0..size), vec![0i32; size as usize]))?;
        let words = [self.0, ranks.len() as u64, ranks.as_ptr() as u64, world.0, translated.as_mut_ptr() as u64];
        call(self.1.group_translate_ranks, &words)?;
        let peers = translated.into_iter().map(|rank| if rank < 0 { Peer::OUTSIDE } else { Peer(rank) });
        own_stack::run(|| peers.collect())
    }
}

/// Who belongs to a communicator, window or file.
#[derive(Clone)]
pub struct Membership {
    pub rank: u32,
    pub members: Members,
    pub remote: Option<Members>,
    pub neighbors: Neighbors,
}

/// This rank's destinations in a communicator's topology. At the edge of a grid, some are `MPI_PROC_NULL`.
#[derive(Clone, Copy, Default)]
pub struct Neighbors {
    pub count: u32,
    /// How many are not `MPI_PROC_NULL`.
    pub real: u32,
    /// A bit for each of those, among the [first](Neighbors::FIRST).
    pub first_real: u64,
}

impl Neighbors {
    pub const FIRST: usize = u64::BITS as usize;
}

impl Library {
    fn group(&self, query: Option<usize>, inputs: &[u64]) -> Option<Group<'_>> {
        ask(query, inputs).map(|group| Group(group, &self.queries))
    }

    fn world_group(&self, source: WorldSource) -> Option<Group<'_>> {
        match source {
            WorldSource::CommWorld => self.group(self.queries.comm_group, &[self.comm_world]),
            WorldSource::Session(session) => {
                self.group(self.queries.group_from_session_pset, &[session, c"mpi://WORLD".as_ptr() as u64])
            }
        }
    }

    pub fn world(&self, source: WorldSource) -> Option<World> {
        let group = self.world_group(source)?;
        let job = crate::runtime::settings::get().job.clone();
        Some(World { rank: group.rank()?, size: group.size()?, library: self.version().unwrap_or_default(), job })
    }

    /// A session's level is not asked, and may be any.
    pub fn is_thread_multiple(&self, source: WorldSource) -> bool {
        source != WorldSource::CommWorld || ask(self.queries.query_thread, &[]) == Some(self.abi.thread_multiple)
    }

    /// `Open MPI 4.1.4` or `MPICH 4.0.2`.
    fn version(&self) -> Option<String> {
        // The largest `MPI_MAX_LIBRARY_VERSION_STRING` is 8192.
        let mut text = vec![0u8; 8193];
        ask::<i32>(self.queries.get_library_version, &[text.as_mut_ptr() as u64])?;
        let text =
            CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().replace("Version:", "").replace("MPI v", "MPI ");
        Some(text.split([',', '\n']).next()?.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn membership(&self, kind: Kind, handle: u64, source: WorldSource) -> Option<Membership> {
        let queries = &self.queries;
        let query = match kind {
            Kind::Communicator => queries.comm_group,
            Kind::Window => queries.win_get_group,
            Kind::File => queries.file_get_group,
        };
        let (group, world) = (self.group(query, &[handle])?, self.world_group(source)?);
        let mut membership = Membership {
            rank: group.rank()?,
            members: group.members(&world)?,
            remote: None,
            neighbors: Neighbors::default(),
        };
        if kind == Kind::Communicator {
            if ask::<i32>(queries.comm_test_inter, &[handle])? != 0 {
                membership.remote = Some(self.group(queries.comm_remote_group, &[handle])?.members(&world)?);
            } else {
                membership.neighbors = self.neighbors(handle, membership.rank);
            }
        }
        Some(membership)
    }

    /// Where this rank's blocks go in a neighbourhood collective, in their order. `None` if there is no topology.
    pub fn destinations(&self, comm: u64, rank: u32) -> Option<Vec<i32>> {
        let queries = &self.queries;
        let topology = ask::<i32>(queries.topo_test, &[comm])?;
        // With room for one, so that MPI is given a true address even for an empty list.
        let mut destinations = Vec::with_capacity(1);
        match self.abi.topologies.iter().position(|&known| known == topology)? {
            0 => {
                for dimension in 0..ask::<u32>(queries.cartdim_get, &[comm])? {
                    let mut below = 0i32;
                    let above = ask(queries.cart_shift, &[comm, dimension.into(), 1, &raw mut below as u64])?;
                    destinations.extend([below, above]);
                }
            }
            1 => {
                let count = ask::<u32>(queries.graph_neighbors_count, &[comm, rank.into()])?;
                destinations.resize(count as usize, 0);
                call(queries.graph_neighbors, &[comm, rank.into(), count.into(), destinations.as_mut_ptr() as u64])?;
            }
            _ => {
                let (mut from, mut to) = (0u32, 0u32);
                ask::<i32>(queries.dist_graph_neighbors_count, &[comm, &raw mut from as u64, &raw mut to as u64])?;
                destinations.resize(to as usize, 0);
                // The sources and both lists of weights are not needed, so they overwrite each other.
                let mut unneeded = vec![0i32; from.max(to) as usize + 1];
                let (rest, list) = (unneeded.as_mut_ptr() as u64, destinations.as_mut_ptr() as u64);
                call(queries.dist_graph_neighbors, &[comm, from.into(), rest, rest, to.into(), list, rest])?;
            }
        }
        Some(destinations)
    }

    fn neighbors(&self, comm: u64, rank: u32) -> Neighbors {
        let destinations = self.destinations(comm, rank).unwrap_or_default();
        let is_real = destinations.iter().map(|&rank| rank != self.abi.proc_null);
        Neighbors {
            count: destinations.len() as u32,
            real: is_real.clone().filter(|&is_real| is_real).count() as u32,
            first_real: is_real.take(Neighbors::FIRST).rfold(0, |bits, is_real| bits << 1 | u64::from(is_real)),
        }
    }

    pub fn type_size(&self, datatype: u64) -> Option<u64> {
        u64::try_from(ask::<i64>(self.queries.type_size_c.or(self.queries.type_size_x), &[datatype])?).ok()
    }

    #[cold]
    pub fn error_class(&self, code: c_int) -> c_int {
        // Open MPI lets negative codes of its own slip out, which it would then refuse.
        if code <= 0 { code } else { ask(self.queries.error_class, &[code as u64]).unwrap_or(code) }
    }

    pub fn status_bytes(&self, status: usize) -> u64 {
        ask::<i64>(self.queries.get_count_c, &[status as u64, self.byte]).unwrap_or(0).max(0) as u64
    }

    pub fn status_is_cancelled(&self, status: usize) -> bool {
        ask::<i32>(self.queries.test_cancelled, &[status as u64]).is_some_and(|flag| flag != 0)
    }
}
