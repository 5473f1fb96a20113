use symheap::ErrorKind::InvalidArgument;
use symheap::Signal;

use crate::{TRANSPORTS, assert_error, job, neighbours, on_each_transport};

/// Xorshift: the same numbers on every PE.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }
}

fn pattern(pe: usize, round: usize, len: usize) -> Vec<u8> {
    (0..len)
        .map(|i| 1 + ((i + 7 * round + 31 * pe) % 251) as u8)
        .collect()
}

#[test]
fn any_size_and_alignment_arrives_and_spares_its_neighbours() {
    const GUARD: usize = 64;
    on_each_transport(3, |world| {
        let (me, (left, right)) = (world.my_pe(), neighbours(world));
        let (array, flags) = (world.alloc::<u8>(3 << 20)?, world.alloc::<u64>(1)?);
        let flag = flags.atomic(0)?;
        let mut random = Random(0x5eed);
        for round in 0..200 {
            let magnitude = 2 << random.below(21);
            let len = if round < 72 {
                round / 4
            } else {
                random.below(magnitude)
            };
            let (start, skew) = (GUARD + random.below(64), random.below(64));
            let window = array.slice(..start + len + GUARD)?;
            let target = window.slice(start..start + len)?;
            let framed =
                |pe, start| [vec![0; start], pattern(pe, round, len), vec![0; GUARD]].concat();
            window.write(&vec![0; window.len()])?;
            world.barrier()?;

            let (source, signal) = (&framed(me, skew)[skew..][..len], Signal::Set(round as u64));
            match round % 4 {
                0 => target.put(source, right)?,
                1 => world.scope(|scope| scope.put(&target, source, right))?,
                2 => target.put_signal(source, &flag, signal, right)?,
                _ => {
                    world.scope(|scope| scope.put_signal(&target, source, &flag, signal, right))?
                }
            }
            match round % 4 {
                0 | 1 => world.barrier()?,
                _ => drop(flag.wait_until(|value| value == round as u64)?),
            }
            assert!(
                window.to_vec()? == framed(left, start),
                "put of {len} bytes at {start}"
            );

            let mut back = vec![0; skew + len + GUARD];
            let place = &mut back[skew..][..len];
            world.barrier()?;
            match round % 2 {
                0 => target.get(place, right)?,
                _ => world.scope(|scope| scope.get(&target, place, right))?,
            }
            assert!(back == framed(me, skew), "get of {len} bytes at {start}");
            world.barrier()?;
        }
        Ok(())
    });
}

#[test]
fn a_strided_transfer_touches_only_its_elements() {
    on_each_transport(2, |world| {
        let (me, other) = (world.my_pe(), 1 - world.my_pe());
        for (len, step) in [(0, 1), (7, 1), (9, 3), (10, 3), (3000, 2), (5, usize::MAX)] {
            let array = world.alloc::<[u8; 3]>(len + 2)?;
            let inner = array.slice(1..1 + len)?;
            let values = |pe| -> Vec<[u8; 3]> {
                let bytes = pattern(pe, len, len.div_ceil(step));
                bytes.into_iter().map(|byte| [byte; 3]).collect()
            };
            inner.put_strided(step, &values(me), other)?;
            world.barrier()?;
            let mut expected = vec![[0; 3]; len + 2];
            for (index, value) in values(other).into_iter().enumerate() {
                expected[1 + index * step] = value;
            }
            assert!(array.to_vec()? == expected, "{len} elements, step {step}");

            let mut back = vec![[0; 3]; len.div_ceil(step)];
            inner.get_strided(step, &mut back, other)?;
            assert!(back == values(me), "{len} elements, step {step}");
        }
        Ok(())
    });
}

#[test]
fn one_transfer_may_exceed_four_gibibytes() {
    const LEN: usize = (1 << 32) + 4099;
    // A prime, so that a piece in the wrong place shows.
    let marks = || {
        (0..LEN)
            .step_by(16_777_259)
            .chain([LEN - 1])
            .zip((1..=255).cycle())
    };
    for transport in TRANSPORTS {
        job(2, transport)
            .env("SYMHEAP_HEAP_SIZE", "5G")
            .run(|world| {
                let array = world.alloc::<u8>(LEN + 1)?;
                if world.my_pe() == 0 {
                    // Pages that are only read cost no memory.
                    let mut source = vec![0; LEN];
                    marks().for_each(|(index, mark)| source[index] = mark);
                    array.slice(..LEN)?.put(&source, 1)?;
                }
                world.barrier()?;
                for (index, mark) in marks() {
                    assert_eq!(array.get_one(index, 1)?, mark, "byte {index}");
                }
                assert_eq!(array.get_one(LEN, 1)?, 0);
                Ok(())
            });
    }
}

#[test]
fn sixty_four_pes_all_reach_each_other() {
    on_each_transport(64, |world| {
        let (me, seen) = (world.my_pe(), world.alloc::<usize>(64)?);
        for pe in 0..64 {
            seen.put_one(me, 100 * me + pe, pe)?;
        }
        world.barrier()?;
        assert!(
            seen.to_vec()?
                .into_iter()
                .eq((0..64).map(|pe| 100 * pe + me))
        );
        Ok(())
    });
}

#[test]
fn any_plain_type_and_any_kind_of_buffer_will_do() {
    on_each_transport(2, |world| {
        let (me, other) = (world.my_pe() as u16, 1 - world.my_pe());
        let (a, b) = (world.alloc::<[u16; 3]>(5)?, world.alloc::<[u16; 3]>(5)?);
        a.write(&[[me + 1; 3]; 5])?;
        world.scope(|scope| {
            for (to, from) in b.chunks(2).zip(a.chunks(2)) {
                scope.put(&to, from, other)?;
            }
            Ok(())
        })?;
        world.barrier()?;
        assert_eq!(b.to_vec()?, [[2 - me; 3]; 5]);
        a.get(&b, other)?;
        assert_eq!(b.get_one(4, me.into())?, [2 - me; 3]);

        assert_eq!(world.alloc::<u128>(1)?.as_ptr().addr() % 16, 0);
        assert_eq!(world.alloc::<f64>(0)?.to_vec()?, []);
        world.alloc::<()>(usize::MAX)?.put_one(7, (), other)
    });
}

#[test]
fn a_bad_argument_names_its_call_and_value_and_writes_nothing() {
    on_each_transport(2, |world| {
        let (array, after) = (world.alloc::<u64>(4)?, world.alloc::<u64>(4)?);
        let (word, data) = (array.atomic(0)?, [9; 4]);
        let me = format!("PE {} on ", world.my_pe());
        let check = |outcome, call: &str, value: &str| {
            assert_error(outcome, InvalidArgument, &[&me, call, value])
        };
        for pe in [2, 1 << 32, usize::MAX] {
            let value = &format!("PE {pe} does not exist");
            check(array.put(&data, pe), "Slice::put", value);
            check(array.slice(..0)?.put(&[], pe), "Slice::put", value);
            check(array.get(&mut [0; 4], pe), "Slice::get", value);
            check(array.put_one(0, 9, pe), "Slice::put_one", value);
            check(
                array.put_signal(&data, &word, Signal::Set(9), pe),
                "put_signal",
                value,
            );
            check(word.add(9, pe), "Atomic::add", value);
            check(word.signal(Signal::Add(9), pe), "Atomic::signal", value);
            check(
                world.scope(|scope| scope.put(&array, &data, pe)),
                "Scope::put",
                value,
            );
        }
        check(array.put(&[9; 5], 1), "Slice::put", "5 elements");
        check(array.get(&mut [0; 3], 1), "Slice::get", "3 elements");
        check(array.put_strided(2, &[9; 3], 1), "put_strided", "takes 2");
        check(array.put_strided(0, &data, 1), "put_strided", "step is 0");
        check(array.get_strided(4, &mut [0], 2), "get_strided", "PE 2");
        check(array.put_one(4, 9, 1), "Slice::put_one", "index 4");
        check(
            array.atomic(usize::MAX).map(drop),
            "Slice::atomic",
            "index 1844",
        );
        check(array.slice(2..5).map(drop), "Slice::slice", "2..5");
        check(array.slice(5..).map(drop), "Slice::slice", "5..4");
        check(
            array.slice(..=usize::MAX).map(drop),
            "Slice::slice",
            "0..1844",
        );
        check(
            array.slice(1..3)?.slice(..3).map(drop),
            "Slice::slice",
            "of 2 elements",
        );
        check(
            array.slice(..0)?.wait_any(|_, _| true).map(drop),
            "wait_any",
            "empty",
        );
        world.barrier()?;
        assert_eq!([array.to_vec()?, after.to_vec()?], [[0; 4]; 2]);
        Ok(())
    });
}
