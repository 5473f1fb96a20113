//! Single instructions against values worked out from the manual.

use symheap_ptx::MemoryModel::Strong;

use crate::rig::{file, run};

/// Each case leaves its result in `%r1`.
fn check(cases: &[(&str, u32)]) {
    for (code, expected) in cases {
        let body = format!("{code}; st.u32 [%device], %r1;");
        let result = run(&file("", &body), [1, 1], Strong).device.get(0);
        assert_eq!(
            result, *expected,
            "`{code}` gave {result:#x}, not {expected:#x}"
        );
    }
}

/// Each case leaves its result in `%d1`.
fn check_wide(cases: &[(&str, u64)]) {
    for (code, expected) in cases {
        let body = format!("{code}; st.u64 [%device], %d1;");
        let words = run(&file("", &body), [1, 1], Strong).device.first(2);
        let result = u64::from(words[1]) << 32 | u64::from(words[0]);
        assert_eq!(
            result, *expected,
            "`{code}` gave {result:#x}, not {expected:#x}"
        );
    }
}

#[test]
fn integers() {
    check(&[
        ("add.sat.s32 %r1, 0x7fffffff, 5", 0x7fff_ffff),
        ("mul.hi.s32 %r1, -2, 0x40000000", u32::MAX),
        ("mul.hi.u32 %r1, -2, 0x40000000", 0x3fff_ffff),
        ("mul24.lo.s32 %r1, 0x1ffffff, 3", -3i32 as u32),
        ("div.s32 %r1, -7, 2", -3i32 as u32),
        ("rem.s32 %r1, -7, 2", u32::MAX),
        ("div.s32 %r1, 0x80000000, -1", 0x8000_0000),
        ("div.u32 %r1, 7, 0", u32::MAX),
        ("min.u32 %r1, -1, 3", 3),
        ("max.s16x2 %r1, 0x00018000, 0xffff0002", 0x0001_0002),
        ("sad.s32 %r1, -3, 4, 10", 17),
        ("dp4a.s32.u32 %r1, 0x01ff0102, 0x02020202, 1", 7),
        ("dp2a.hi.s32.s32 %r1, 0xffff0003, 0x0502aaaa, 0", 1),
        // What overflowed 32 bits must not come back.
        ("add.u32 %r2, -1, 9; shr.u32 %r1, %r2, 1", 4),
        ("add.cc.u32 %r2, -1, 1; addc.u32 %r1, 5, 0", 6),
        ("sub.cc.u32 %r2, 0, 1; subc.u32 %r1, 5, 0", 4),
        ("sub.cc.u32 %r2, 1, 1; addc.u32 %r1, 0, 0", 1),
        (
            "mad.lo.cc.u32 %r2, -1, -1, -1; madc.hi.u32 %r1, -1, -1, 0",
            u32::MAX,
        ),
    ]);
    check_wide(&[
        ("mul.wide.s32 %d1, -2, 3", -6i64 as u64),
        ("mul.hi.u64 %d1, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %d1, -1, -1", 0),
        ("cvt.s64.s8 %d1, 0x180", -128i64 as u64),
        ("mov.b64 %d1, {-1, 2}", 0x2_ffff_ffff),
        (
            "mov.b64 {%h1, %h2, _, %h3}, 0x4000300020001; mov.b64 %d1, {%h3, %h2, %h1, 0}",
            0x1_0002_0004,
        ),
    ]);
}

#[test]
fn bit_fields() {
    check(&[
        ("shl.b32 %r1, 1, 32", 0),
        ("shr.s32 %r1, 0x80000000, 99", u32::MAX),
        ("shf.l.wrap.b32 %r1, 0xf0000000, 1, 36", 0x1f),
        ("shf.r.clamp.b32 %r1, 1, 2, 36", 2),
        ("clz.b32 %r1, 0", 32),
        ("popc.b64 %r1, -1", 64),
        ("brev.b32 %r1, 3", 0xc000_0000),
        ("bfind.s32 %r1, -256", 7),
        ("bfind.shiftamt.u32 %r1, 0x100", 23),
        ("bfind.u32 %r1, 0", u32::MAX),
        ("bfe.s32 %r1, 0xa0, 4, 4", -6i32 as u32),
        ("bfe.u32 %r1, 0xf0000000, 28, 8", 0xf),
        ("bfi.b32 %r1, 0xabc, -1, 8, 8", 0xffff_bcff),
        ("bmsk.clamp.b32 %r1, 4, 3", 0x70),
        ("szext.wrap.s32 %r1, 0x18, 4", -8i32 as u32),
        ("fns.b32 %r1, 0xaaaaaaaa, 3, -2", 1),
        ("prmt.b32 %r1, 0x83020100, 0x07060504, 0xb417", 0xff04_0107),
        ("lop3.b32 %r1, 0xf0, 0xcc, 0xaa, 0x1e", 0x1e),
    ]);
}

#[test]
fn comparisons() {
    check(&[
        ("set.lt.u32.s32 %r1, -1, 0", u32::MAX),
        ("set.lt.u32.u32 %r1, -1, 0", 0),
        ("set.ne.f32.f32 %r1, 0f7fc00000, 1.0", 0),
        ("set.neu.f32.f32 %r1, 0f7fc00000, 1.0", 1f32.to_bits()),
        (
            "set.gt.f16x2.f16x2 %r1, 0x40003c00, 0x3c004000",
            0x3c00_0000,
        ),
        (
            "setp.eq.u32 %p1, 1, 1; setp.lt.and.s32 %p1|%p2, 2, 1, %p1; selp.u32 %r1, 7, 8, %p2",
            7,
        ),
        (
            "setp.eq.u32 %p1, 1, 1; setp.gt.or.s32 %p2, 1, 2, !%p1; selp.u32 %r1, 7, 8, %p2",
            8,
        ),
        ("slct.u32.f32 %r1, 7, 8, 0f80000000", 7),
        (
            "testp.subnormal.f32 %p1, 0f00000001; selp.u32 %r1, 1, 0, %p1",
            1,
        ),
    ]);
}

#[test]
fn rounding_in_every_direction() {
    check(&[
        ("add.rn.f32 %r1, 1.0, 0f00000001", 0x3f80_0000),
        ("add.rp.f32 %r1, 1.0, 0f00000001", 0x3f80_0001),
        ("sub.rz.f32 %r1, 1.0, 0f00000001", 0x3f7f_ffff),
        ("sub.rm.f32 %r1, 1.0, 1.0", 0x8000_0000),
        ("add.rp.ftz.f32 %r1, 1.0, 0f00000001", 0x3f80_0000),
        ("mul.rz.f32 %r1, 0f7f7fffff, 2.0", 0x7f7f_ffff),
        ("div.rn.f32 %r1, 1.0, 3.0", 0x3eaa_aaab),
        ("div.rm.f32 %r1, 1.0, 3.0", 0x3eaa_aaaa),
        ("sqrt.rp.f32 %r1, 2.0", 0x3fb5_04f4),
        (
            "fma.rn.f32 %r1, 0f3f800001, 0f3f800001, 0fbf800002",
            0x2880_0000,
        ),
        ("add.sat.f32 %r1, 0.75, 0.75", 0x3f80_0000),
        ("min.f32 %r1, 0f7fc00000, 2.0", 0x4000_0000),
        ("min.NaN.f32 %r1, 0f7fc00000, 2.0", 0x7fff_ffff),
        ("min.f32 %r1, 0.0, 0f80000000", 0x8000_0000),
        ("copysign.f32 %r1, -1.0, 2.0", 0xc000_0000),
        ("ex2.approx.ftz.f32 %r1, 3.0", 0x4100_0000),
        ("cvt.rn.f32.s32 %r1, -16777219", 0xcb80_0002),
        ("cvt.rn.f32.u32 %r1, -1", 0x4f80_0000),
        ("cvt.rz.f32.u32 %r1, -1", 0x4f7f_ffff),
    ]);
    check_wide(&[
        (
            "add.rp.f64 %d1, 1.0, 0d0000000000000001",
            0x3ff0_0000_0000_0001,
        ),
        ("mul.rp.f64 %d1, 0d0000000000000001, 0.25", 1),
        (
            "mul.rz.f64 %d1, 0d7fefffffffffffff, 2.0",
            0x7fef_ffff_ffff_ffff,
        ),
        (
            "fma.rm.f64 %d1, 0d0000000000000001, 0d8000000000000001, 1.0",
            0x3fef_ffff_ffff_ffff,
        ),
        ("div.rp.f64 %d1, 1.0, 3.0", 0x3fd5_5555_5555_5556),
        ("cvt.rz.f64.u64 %d1, -1", 0x43ef_ffff_ffff_ffff),
    ]);
}

#[test]
fn conversions_and_small_floats() {
    check(&[
        ("cvt.rni.s32.f32 %r1, 2.5", 2),
        ("cvt.rmi.s32.f32 %r1, -2.5", -3i32 as u32),
        ("cvt.rzi.u32.f32 %r1, -2.5", 0),
        ("cvt.rzi.s32.f32 %r1, 0f7fc00000", 0),
        ("cvt.rzi.s32.f64 %r1, 0d7ff8000000000000", 0x8000_0000),
        ("cvt.sat.s8.s32 %r1, -300", -128i32 as u32),
        ("cvt.rpi.f32.f32 %r1, 1.25", 0x4000_0000),
        ("cvt.rn.f16x2.f32 %r1, 65520.0, 0f33000001", 0x7c00_0001),
        (
            "cvt.rn.satfinite.f16x2.f32 %r1, 65520.0, 0f33000000",
            0x7bff_0000,
        ),
        ("cvt.rn.bf16x2.f32 %r1, 0f3f808000, 0f3f818000", 0x3f80_3f82),
        ("cvt.f32.bf16 %r1, 0xc020", 0xc020_0000),
        ("add.f16x2 %r1, 0x3c004000, 0x3c004000", 0x4000_4400),
        (
            "fma.rn.relu.bf16x2 %r1, 0x4000bf80, 0x40004000, 0",
            0x4080_0000,
        ),
        ("neg.f16x2 %r1, 0x3c00bc00", 0xbc00_3c00),
        (
            "cvt.rn.satfinite.e4m3x2.f32 %h1, 1000.0, -1.0; cvt.rn.f16x2.e4m3x2 %r1, %h1",
            0x5f00_bc00,
        ),
    ]);
}

#[test]
fn memory_operations() {
    let after = |atomic: &str| format!("st.u32 [%device], 5; {atomic}; ld.u32 %r1, [%device]");
    check(&[
        (
            "st.u32 [%device], 0x80; ld.global.nc.L1::no_allocate.s8 %r1, [%device]",
            -128i32 as u32,
        ),
        (
            "st.v4.u8 [%device+4], {1, 2, 3, 4}; ld.u32 %r1, [%device+4]",
            0x0403_0201,
        ),
        (&after("atom.inc.u32 _, [%device], 5"), 0),
        (&after("red.dec.u32 [%device], 3"), 3),
        (&after("atom.cas.b32 %r2, [%device], 4, 9"), 5),
        (&after("atom.cas.acq_rel.sys.b32 %r2, [%device], 5, 9"), 9),
        (&after("red.min.s32 [%device], -1"), u32::MAX),
        (&after("red.add.noftz.f16 [%device+2], 0x3c00"), 0x3c00_0005),
        (&after("red.global.add.f32 [%device], 0f00000001"), 0),
        ("st.u32 [%device], 5; atom.exch.b32 %r1, [%device], 1", 5),
    ]);
}
