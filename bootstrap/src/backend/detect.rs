//! Tells from the environment which launcher started this process.

use super::own;

#[derive(Debug, PartialEq)]
pub(super) enum Detected {
    Own,
    Pmi,
    Pmix,
    Nothing,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Slurm numbers its batch and interactive steps from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Launchers nest, and the outer one's variables stay set, so this looks for the innermost.
/// An error says that there are other ranks but no way to them.
pub(super) fn detect(environment: Environment<'_>) -> Result<Detected, String> {
    let has = |name| environment(name).is_some_and(|value| !value.is_empty());
    let has_pmi = has("PMI_FD") || has("PMI_PORT");
    let has_pmix = has("PMIX_RANK") && has("PMIX_NAMESPACE");
    // `symheap run` removes the variables of both, so if they are there, they came later.
    match (has_pmi, has_pmix) {
        (true, true) if has("OMPI_COMM_WORLD_SIZE") && !has("MPI_LOCALNRANKS") => {
            Ok(Detected::Pmix)
        }
        (true, _) => Ok(Detected::Pmi),
        (false, true) => Ok(Detected::Pmix),
        (false, false) if has(own::SOCKET) => Ok(Detected::Own),
        (false, false) => refusal(environment).map_or(Ok(Detected::Nothing), Err),
    }
}

fn refusal(environment: Environment<'_>) -> Option<String> {
    const SLURM: &str = "Start it with `srun --mpi=pmix` (or --mpi=pmi2; `srun --mpi=list` shows what this cluster has)";
    const STRIPPED: &str = "Let the launcher's PMI_* and PMIX_* variables reach the program, or start it with `srun --mpi=pmix`";
    const OTHER: &str = "Initialise from a unique id or an MPI communicator, or start it with `srun --mpi=pmix`, mpirun or `symheap run`";
    let has = |name| environment(name).is_some();
    let signs = [
        ("OMPI_COMM_WORLD_SIZE", true, STRIPPED),
        ("PMI_SIZE", true, STRIPPED),
        ("MV2_COMM_WORLD_SIZE", true, OTHER),
        ("WORLD_SIZE", has("TORCHELASTIC_RUN_ID"), OTHER),
        ("SLURM_STEP_NUM_TASKS", true, SLURM),
        (
            "SLURM_NTASKS",
            !has("SLURM_STEP_NUM_TASKS") && !is_allocation_shell(environment),
            SLURM,
        ),
    ];
    signs.into_iter().find_map(|(name, applies, remedy)| {
        let size: u64 = environment(name)?.trim().parse().ok()?;
        (applies && size > 1).then(|| {
            format!("this process is one of {size} ({name}={size}), but its launcher offers no way to reach the others. {remedy}")
        })
    })
}

/// A batch script and the shell of salloc see the size of the allocation, but are one process.
fn is_allocation_shell(environment: Environment<'_>) -> bool {
    let step = environment("SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    environment("SLURM_JOB_ID").is_some()
        && environment("SLURM_PROCID").is_none_or(|rank| rank == "0")
        && step.is_none_or(|step| step >= FIRST_SPECIAL_STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_in(variables: &str) -> Result<Detected, String> {
        let value = |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        detect(&|name| value(name).map(str::to_owned))
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let cases = [
            (
                "PMI_FD=5 PMIX_RANK=0 PMIX_NAMESPACE=a OMPI_COMM_WORLD_SIZE=2",
                Detected::Pmix,
            ),
            (
                "PMI_FD=5 PMIX_RANK=0 PMIX_NAMESPACE=a MPI_LOCALNRANKS=2",
                Detected::Pmi,
            ),
            (
                "_SYMHEAP_SOCKET=5:1 SLURM_STEP_NUM_TASKS=4 OMPI_COMM_WORLD_SIZE=4",
                Detected::Own,
            ),
            ("_SYMHEAP_SOCKET=5:1 PMI_PORT=a:1", Detected::Pmi),
            ("SLURM_JOB_ID=1 SLURM_NTASKS=4", Detected::Nothing),
            (
                "SLURM_JOB_ID=1 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=4294967290",
                Detected::Nothing,
            ),
            ("SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=1", Detected::Nothing),
            ("WORLD_SIZE=4 PMI_FD=", Detected::Nothing),
        ];
        for (variables, expected) in cases {
            assert_eq!(detect_in(variables), Ok(expected), "{variables}");
        }
    }

    #[test]
    fn several_ranks_with_no_exchange_are_refused() {
        for variables in [
            "SLURM_STEP_NUM_TASKS=4",
            "SLURM_NTASKS=4 SLURM_PROCID=0",
            "SLURM_JOB_ID=1 SLURM_NTASKS=4 SLURM_PROCID=3",
            "SLURM_JOB_ID=1 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0",
            "OMPI_COMM_WORLD_SIZE=4",
            "PMI_SIZE=4",
            "WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a",
        ] {
            let refusal = detect_in(variables).unwrap_err();
            assert!(
                refusal.contains("one of 4") && refusal.contains("--mpi=pmix"),
                "{refusal}"
            );
        }
    }
}
