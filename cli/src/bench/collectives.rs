//! Collectives of all PEs on host memory. A row's size is what each PE gives, or sends to each.

use symheap::Reduction;

use super::Result;
use super::timer::{Case, Run, Timer, expect, timed};

pub fn run(timer: &mut Timer<'_>) -> Result {
    let world = timer.world;
    let (me, n_pes, most) = (world.my_pe(), world.n_pes(), timer.max_bytes);
    // So that the buffers do not grow with the job.
    let most_for_each = (most / n_pes / 8).max(1) * 8;
    let len = most.max(most_for_each * n_pes) / 8;
    let (sources, results) = (world.alloc::<f64>(len)?, world.alloc::<f64>(len)?);
    let case = |call, bytes| Case {
        group: "collective",
        call,
        bytes,
        operations: 1,
    };
    let values = |run: Run, pe, len| -> Vec<f64> {
        let words = run.pattern(pe, len).into_iter();
        words.map(|word| word as f64).collect()
    };
    let repeat = |run: Run, step: &dyn Fn() -> symheap::Result<()>| {
        timed(world, || (0..run.iterations).try_for_each(|_| step()))
    };

    timer.measure(case("barrier", 0), |run| repeat(run, &|| world.barrier()))?;
    for bytes in Timer::sizes(most) {
        let data = results.slice(..bytes / 8)?;
        timer.measure(case("broadcast", bytes), |run| {
            data.write(&values(run, me, data.len()))?;
            let taken = repeat(run, &|| world.broadcast(&data, 0))?;
            expect(&data.to_vec()?, &values(run, 0, data.len())).map(|()| taken)
        })?;
    }
    for bytes in Timer::sizes(most) {
        let (source, result) = (sources.slice(..bytes / 8)?, results.slice(..bytes / 8)?);
        timer.measure(case("sum of doubles", bytes), |run| {
            source.write(&values(run, me, source.len()))?;
            let taken = repeat(run, &|| world.reduce(&result, &source, Reduction::Sum))?;
            let firsts: f64 = (0..n_pes).map(|pe| values(run, pe, 1)[0]).sum();
            let sums = (0..source.len()).map(|index| firsts + (index * n_pes) as f64);
            expect(&result.to_vec()?, &sums.collect::<Vec<_>>()).map(|()| taken)
        })?;
    }
    for bytes in Timer::sizes(most_for_each) {
        let len = bytes / 8;
        let (source, result) = (sources.slice(..len)?, results.slice(..len * n_pes)?);
        timer.measure(case("all_gather", bytes), |run| {
            source.write(&values(run, me, len))?;
            let taken = repeat(run, &|| world.all_gather(&result, &source))?;
            let parts = (0..n_pes).flat_map(|pe| values(run, pe, len));
            expect(&result.to_vec()?, &parts.collect::<Vec<_>>()).map(|()| taken)
        })?;
    }
    for bytes in Timer::sizes(most_for_each) {
        let len = bytes / 8;
        let (source, result) = (sources.slice(..len * n_pes)?, results.slice(..len * n_pes)?);
        timer.measure(case("all_to_all", bytes), |run| {
            source.write(&values(run, me, source.len()))?;
            let taken = repeat(run, &|| world.all_to_all(&result, &source))?;
            let part = |pe| values(run, pe, (me + 1) * len).split_off(me * len);
            let parts = (0..n_pes).flat_map(part);
            expect(&result.to_vec()?, &parts.collect::<Vec<_>>()).map(|()| taken)
        })?;
    }
    Ok(())
}
