//! The library is built without any `mpi.h`. These tests hold what it assumes against the real ones.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ranktrace_environment::abi::{self, Constant, Hidden};
use ranktrace_model::Function;
use ranktrace_model::datatype::Reduction;
use ranktrace_model::function::{Argument, Spec};

use crate::harness::{Job, Mpi, Scratch, venv};

/// Each function's parameters, as the preprocessor leaves them.
fn prototypes(compiler: PathBuf) -> BTreeMap<String, Vec<String>> {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("header.c"), "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n")
        .unwrap();
    let header = scratch.run(scratch.command(compiler).args(["-E", "-P", "header.c"])).success().stdout;
    let header = header.split_whitespace().collect::<Vec<_>>().join(" ");
    let prototype = |declaration: &str| {
        let (name, rest) = declaration.split_once("int PMPI")?.1.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',').map(str::trim).filter(|&parameter| parameter != "void");
        Some((format!("MPI{}", name.trim()), parameters.map(str::to_owned).collect()))
    };
    header.split(';').filter_map(prototype).collect()
}

/// Whether a parameter, such as `const int sendcounts[]`, can have this role.
fn fits(spec: &Spec, role: Argument, parameter: &str) -> bool {
    let is_pointer = parameter.contains(['*', '[']);
    let mut words = parameter.split([' ', '*', '[', ']']).filter(|word| !["", "const"].contains(word));
    let (kind, name) = (words.next().unwrap(), words.next().unwrap_or_default());
    let value = |wanted: &str| kind == wanted && !is_pointer;
    let pointer = |wanted: &str| kind == wanted && is_pointer;
    let named = |parts: &[&str]| name.is_empty() || parts.iter().any(|part| name.contains(part));
    let count = if spec.large { "MPI_Count" } else { "int" };
    let sends =
        !["recv", "result", "target"].iter().any(|part| name.contains(part)) || spec.name.contains("educe_scatter");
    let receives = !name.contains("send") && !name.contains("target");
    match role {
        Argument::X => true,
        Argument::Buf => pointer("void") && named(&["sendbuf"]),
        Argument::Data => pointer("void") && sends,
        Argument::RData => pointer("void") && receives,
        Argument::Code => value("int") && named(&["errorcode"]),
        Argument::Name => pointer("char") && named(&["name"]),
        Argument::Count => value(count) && named(&["count"]) && sends,
        Argument::RCount => value(count) && named(&["count"]) && receives,
        Argument::Counts => pointer(count) && named(&["count"]) && sends,
        Argument::RCounts => pointer(count) && named(&["recvcount"]),
        Argument::Type => value("MPI_Datatype") && sends,
        Argument::RType => value("MPI_Datatype") && receives,
        Argument::Types => pointer("MPI_Datatype") && sends,
        Argument::RTypes => pointer("MPI_Datatype") && receives,
        Argument::Parts => value("int") && named(&["partitions"]),
        Argument::Op => value("MPI_Op"),
        Argument::LockType => value("int") && named(&["lock_type"]),
        Argument::Dest => value("int") && named(&["dest", "rank"]),
        // MPICH's `MPI_Precv_init` calls its source `dest`.
        Argument::Source => value("int") && (named(&["source"]) || spec.name == "MPI_Precv_init"),
        Argument::Disp => value("MPI_Aint") && named(&["disp"]),
        Argument::Tag => value("int") && named(&["tag"]) && sends,
        Argument::RTag => value("int") && named(&["tag"]) && receives,
        Argument::Root => value("int") && named(&["root"]),
        Argument::N => value("int") && named(&["count"]),
        Argument::Comm => value("MPI_Comm"),
        Argument::Win => value("MPI_Win"),
        Argument::File => value("MPI_File"),
        Argument::Handle => ["MPI_Comm", "MPI_Win", "MPI_File", "MPI_Datatype", "MPI_Session"].into_iter().any(pointer),
        Argument::NewRequest | Argument::Requests => pointer("MPI_Request"),
        Argument::Message => pointer("MPI_Message"),
        Argument::Status | Argument::Statuses => pointer("MPI_Status"),
        Argument::Flag => pointer("int") && named(&["flag"]),
        Argument::Level => value("int") && named(&["level"]),
        Argument::Index => pointer("int") && named(&["index", "indx"]),
        Argument::Done => pointer("int") && named(&["outcount"]),
        Argument::Indices => pointer("int") && named(&["indices"]),
    }
}

#[track_caller]
fn assert_table_agrees(prototypes: &BTreeMap<String, Vec<String>>, is_mpi_5: bool) {
    let mut faults = Vec::new();
    for spec in
        Function::LISTED.iter().filter(|call| call.is_mpi() && **call != Function::MPI_polling).map(|call| call.spec())
    {
        match prototypes.get(spec.name) {
            Some(parameters) => {
                let roles_fit =
                    spec.arguments.iter().zip(parameters).all(|(&role, parameter)| fits(spec, role, parameter));
                if parameters.len() != spec.arguments.len() || !roles_fit {
                    faults.push(format!("{}{parameters:?} has the roles {:?}", spec.name, spec.arguments));
                }
            }
            None if is_mpi_5 && spec.name.starts_with("MPI_") => faults.push(format!("{} is not in MPI 5", spec.name)),
            None => {}
        }
    }
    assert!(prototypes.len() > 300 && faults.is_empty(), "{faults:#?}");
}

#[track_caller]
fn assert_all_are_hooked(prototypes: BTreeMap<String, Vec<String>>) {
    // These are local, whatever they take.
    let local =
        ["_Grequest_", "MPI_Pack", "MPI_Unpack", "_toint", "_c2f", "_get_view", "_get_type_extent", "_is_complete"];
    let missing: Vec<_> = prototypes
        .into_iter()
        .filter(|(name, parameters)| {
            let takes = |kind: &str| parameters.iter().any(|parameter| parameter.contains(kind));
            let moves_data = takes("MPI_Datatype") && (takes("MPI_Comm ") || takes("MPI_Win ") || takes("MPI_File "));
            let makes_communicator = takes("MPI_Comm *") && name != "MPI_Comm_get_parent";
            let is_hooked = Function::LISTED.iter().any(|call| call.name() == name);
            (moves_data || makes_communicator || takes("MPI_Request"))
                && !is_hooked
                && !local.iter().any(|part| name.contains(part))
        })
        .collect();
    assert!(missing.is_empty(), "{missing:#?}");
}

on_each_mpi! {
    fn the_description_of_the_abi_equals_the_header(mpi) {
        let abi = match mpi {
            Mpi::OpenMpi => abi::OPEN_MPI,
            Mpi::Mpich => abi::MPICH,
            Mpi::Abi => abi::STANDARD,
        };
        let output = Job::mpi(mpi, 1, "abi_probe.c").untraced();
        let mut seen: BTreeMap<_, _> = output.stdout.lines().map(|line| line.split_once(' ').unwrap()).collect();
        assert!(abi.safe_types.contains(&seen.remove("double").unwrap().parse().unwrap()));
        let size = seen.remove("size").unwrap();
        match abi.hidden {
            Hidden::OpenMpi => assert_eq!(size, "0 0 0 0 5 3"),
            Hidden::Mpich => assert_eq!(size, "5 6 0 0 0 0"),
            Hidden::Opaque => assert_eq!(mpi, Mpi::Abi),
        }

        let constant = |constant| match constant {
            Constant::Value(value) => value.to_string(),
            Constant::Symbol(name) => name.to_owned(),
        };
        let source = abi.source_offset;
        let expected = [
            ("handles", vec![abi.handle_bytes.to_string(); 6].join(" ")),
            ("wide", "8 8".to_owned()),
            ("status", format!("{} {source} {} {}", abi.status_bytes, source + 4, source + 8)),
            ("MPI_ANY_SOURCE", abi.any_source.to_string()),
            ("MPI_ANY_TAG", abi.any_tag.to_string()),
            ("MPI_PROC_NULL", abi.proc_null.to_string()),
            ("MPI_ROOT", abi.root.to_string()),
            ("MPI_UNDEFINED", "-32766".to_owned()),
            ("MPI_STATUS_IGNORE", abi.status_ignore.to_string()),
            ("MPI_STATUSES_IGNORE", abi.status_ignore.to_string()),
            ("MPI_IN_PLACE", (abi.in_place as isize).to_string()),
            ("MPI_SUCCESS", "0".to_owned()),
            ("MPI_ERR_TRUNCATE", abi.err_truncate.to_string()),
            ("MPI_ERR_IN_STATUS", abi.err_in_status.to_string()),
            ("MPI_ERR_PENDING", abi.err_pending.to_string()),
            ("levels", abi.thread_levels.map(|level| level.to_string()).join(" ")),
            ("MPI_LOCK_EXCLUSIVE", abi.lock_exclusive.to_string()),
            ("MPI_CART", abi.topologies[0].to_string()),
            ("MPI_GRAPH", abi.topologies[1].to_string()),
            ("MPI_DIST_GRAPH", abi.topologies[2].to_string()),
            ("MPI_COMM_WORLD", constant(abi.comm_world)),
            ("MPI_COMM_SELF", constant(abi.comm_self)),
            ("MPI_COMM_NULL", constant(abi.comm_null)),
            ("MPI_REQUEST_NULL", constant(abi.request_null)),
            ("MPI_DATATYPE_NULL", constant(abi.datatype_null)),
            ("MPI_BYTE", constant(abi.byte)),
            ("MPI_NO_OP", constant(abi.no_op)),
            ("MPI_OP_NULL", constant(abi.op_null)),
            ("MPI_WIN_NULL", constant(abi.win_null)),
        ];
        let classes = abi::ERROR_CLASSES.iter().map(|class| (class.name, class.numbers[abi.column].to_string()));
        let reductions = Reduction::NAMES.into_iter().zip(abi.reductions.map(constant));
        let expected: Vec<_> = expected.into_iter().chain(classes).chain(reductions).collect();
        assert_eq!(seen, expected.iter().map(|(name, value)| (*name, value.as_str())).collect());
    }

    fn the_call_table_agrees_with_the_prototypes(mpi) {
        assert_table_agrees(&prototypes(mpi.compiler("mpicc")), mpi == Mpi::Abi);
    }

    fn every_function_that_moves_data_or_takes_a_request_is_hooked(mpi) {
        assert_all_are_hooked(prototypes(mpi.compiler("mpicc")));
    }
}

/// It has them only in its own ABI.
#[test]
fn the_call_table_has_the_extensions_of_mpich_5() {
    let prototypes = prototypes(venv("bin/mpicc"));
    assert!(prototypes.contains_key("MPIX_Stream_send"));
    assert_table_agrees(&prototypes, true);
    assert_all_are_hooked(prototypes);
}
