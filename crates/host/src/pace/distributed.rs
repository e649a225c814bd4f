//! Recognises a process that is only part of a job. While it is paused its peers spin in their
//! collectives, so the job loses time and little power is saved.

use crate::procfs;

/// A job's ranks in all and on this node, as torchrun, Open MPI and MPICH give them.
const RANK_COUNTS: [(&str, &str); 3] = [
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
];
/// A Slurm allocation may hold a server on each node, so only a step's size counts.
const NODE_COUNTS: [&str; 4] =
    ["SLURM_STEP_NUM_NODES", "GROUP_WORLD_SIZE", "PET_NNODES", "LWS_GROUP_SIZE"];
const NODE_FLAGS: [&str; 5] =
    ["--nnodes", "--num_nodes", "--num-nodes", "--num_machines", "--num-machines"];

fn count(environment: &[String], name: &str) -> Option<u32> {
    number(procfs::variable(environment, name)?)
}

/// An elastic range such as `2:4` counts as its upper end.
fn number(text: &str) -> Option<u32> {
    text.rsplit(':').next()?.trim().parse().ok()
}

/// What shows that the job spans several nodes.
pub(super) fn several_nodes(environment: &[String], arguments: &[String]) -> Option<String> {
    let by_ranks = RANK_COUNTS.iter().find_map(|(all, local)| {
        let (ranks, here) = (count(environment, all)?, count(environment, local)?);
        (ranks > here).then(|| format!("{all}={ranks} but {local}={here}"))
    });
    let by_nodes = NODE_COUNTS.iter().find_map(|name| {
        count(environment, name).filter(|nodes| *nodes > 1).map(|nodes| format!("{name}={nodes}"))
    });
    let by_flag = arguments.iter().enumerate().find_map(|(index, argument)| {
        let next = || Some((argument.as_str(), arguments.get(index + 1)?.as_str()));
        let (flag, value) = argument.split_once('=').or_else(next)?;
        (NODE_FLAGS.contains(&flag) && number(value)? > 1).then(|| format!("{flag} {value}"))
    });
    by_ranks.or(by_nodes).or(by_flag)
}

/// What shows that the process is one rank of several on this node.
pub(super) fn one_rank(environment: &[String]) -> Option<String> {
    let has_rank = ["LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"]
        .iter()
        .any(|name| count(environment, name).is_some());
    RANK_COUNTS.iter().filter(|_| has_rank).find_map(|(_, local)| {
        count(environment, local).filter(|ranks| *ranks > 1).map(|ranks| format!("{local}={ranks}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn a_job_on_several_nodes_is_recognised() {
        for (environment, arguments) in [
            ("WORLD_SIZE=16 LOCAL_WORLD_SIZE=8", "python"),
            ("OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=1", "a.out"),
            ("SLURM_STEP_NUM_NODES=2", "python"),
            ("", "torchrun --nnodes=1:4 train.py"),
            ("", "vllm serve model --nnodes 2"),
        ] {
            let found = several_nodes(&words(environment), &words(arguments));
            assert!(found.is_some(), "{environment} {arguments}");
        }
    }

    #[test]
    fn a_job_on_one_node_is_not() {
        let environment = words("WORLD_SIZE=8 LOCAL_WORLD_SIZE=8 SLURM_JOB_NUM_NODES=4");
        assert_eq!(several_nodes(&environment, &words("torchrun --nnodes 1 --nnodes")), None);
        assert_eq!(one_rank(&environment), None);
        assert!(one_rank(&words("LOCAL_WORLD_SIZE=8 LOCAL_RANK=0")).is_some());
    }
}
