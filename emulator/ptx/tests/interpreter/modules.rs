//! Parsing, linking, variables and calls.

use symheap_ptx::MemoryModel::Strong;
use symheap_ptx::{Module, VariableKind};

use crate::rig::{Gpu, HEADER, file, models, run};

const FIBONACCI: &str = "
    .func (.param .b32 out) fib(.param .b32 in) {
        .reg .pred %p; .reg .b32 %n, %a;
        .local .align 4 .b8 saved[4];
        ld.param.u32 %n, [in];
        setp.lt.u32 %p, %n, 2;
        @%p bra DONE;
        sub.u32 %n, %n, 1;
        { .param .b32 a; .param .b32 r; st.param.b32 [a], %n; call.uni (r), fib, (a); ld.param.b32 %a, [r]; }
        st.local.u32 [saved], %a;
        sub.u32 %n, %n, 1;
        { .param .b32 a; .param .b32 r; st.param.b32 [a], %n; call.uni (r), fib, (a); ld.param.b32 %n, [r]; }
        ld.local.u32 %a, [saved];
        add.u32 %n, %n, %a;
    DONE:
        st.param.b32 [out+0], %n;
        ret;
    }";

#[test]
fn calls_recurse_through_a_table_of_pointers() {
    let ptx = file(
        &format!("{FIBONACCI} .global .align 8 .u64 table[2] = {{0, fib}};"),
        "ld.global.u64 %d1, [table+8];
        { .param .b32 a; .param .b32 r;
          shape: .callprototype (.param .b32 _) _ (.param .b32 _);
          st.param.b32 [a], %t; call (r), %d1, (a), shape; ld.param.b32 %r1, [r]; }
        st.u32 [%mine], %r1;",
    );
    for model in models() {
        assert_eq!(
            run(&ptx, [1, 10], model).device.first(10),
            [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]
        );
    }
}

#[test]
fn labels_are_scoped_and_tables_branch() {
    let ptx = file(
        "",
        "mov.u32 %r1, 0;
        { AGAIN: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra AGAIN; }
        { AGAIN: add.u32 %r1, %r1, 10; setp.ge.u32 %p1, %r1, 30; @!%p1 bra AGAIN; }
        cases: .branchtargets TWICE, ONCE, NEVER;
        brx.idx %t, cases;
        TWICE: add.u32 %r1, %r1, 100;
        ONCE: add.u32 %r1, %r1, 100;
        NEVER: st.u32 [%mine], %r1;",
    );
    assert_eq!(run(&ptx, [1, 3], Strong).device.first(3), [233, 133, 33]);
}

#[test]
fn a_register_keeps_its_value_around_a_loop() {
    // `%r2` is last mentioned before `%r4` to `%r9` are first, but the next pass reads it again.
    let ptx = file(
        "",
        "mov.u32 %r1, 0; mov.u32 %r2, 7;
        LOOP: add.u32 %r1, %r1, %r2;
        mov.u32 %r4, 1; mov.u32 %r5, 1; mov.u32 %r6, 1; mov.u32 %r7, 1; mov.u32 %r8, 1; mov.u32 %r9, 1;
        st.v4.u32 [%device+16], {%r4, %r5, %r6, %r7}; st.v2.u32 [%device+32], {%r8, %r9};
        setp.lt.u32 %p1, %r1, 20; @%p1 bra LOOP;
        st.u32 [%device], %r1;",
    );
    assert_eq!(run(&ptx, [1, 1], Strong).device.get(0), 21);
}

#[test]
fn files_link_by_visibility() {
    let first = file(
        ".extern .global .u32 theirs; .weak .const .u32 common = 1; .global .u32 own = 10;
        .extern .func (.param .b32 r) other();
        .global .align 8 .u64 pointer = generic(own);
        .global .align 8 .u8 packed[8] = {0xFF(own), 0xFF00(own), 0xFF0000(own), 0xFF000000(own)};",
        "ld.global.u32 %r1, [theirs]; ld.const.u32 %r2, [common];
        ld.global.u64 %d1, [pointer]; ld.u32 %r3, [%d1];
        ld.global.u64 %d1, [packed]; ld.u32 %r5, [%d1]; add.u32 %r3, %r3, %r5;
        { .param .b32 r; call (r), other, (); ld.param.b32 %r4, [r]; }
        st.v4.u32 [%device], {%r1, %r2, %r3, %r4};",
    );
    let second = format!(
        "{HEADER} .visible .global .attribute(.managed) .u32 theirs = 5;
        .visible .const .u32 common = 2; .global .u32 own = 30;
        .visible .func (.param .b32 r) other() {{
            .reg .b32 %r; ld.global.u32 %r, [own]; st.param.b32 [r], %r; ret;
        }}"
    );
    let gpu = Gpu::new();
    let program = gpu.load(&[&first, &second]);
    gpu.launch(&program, |_| {}).unwrap();
    assert_eq!(gpu.device.first(4), [5, 2, 20, 30]);
    let module = program.module();
    assert_eq!(
        module.find_variable(0, "common"),
        module.find_variable(1, "common")
    );
    assert_ne!(
        module.find_variable(0, "own"),
        module.find_variable(1, "own")
    );
    let theirs = module.find_variable(0, "theirs").unwrap();
    assert_eq!(module.variables()[theirs].kind, VariableKind::Managed);

    let error = Module::parse(&[&second, &second]).err().unwrap();
    assert!(
        error.to_string().contains("also defines `theirs`"),
        "{error}"
    );
}

#[test]
fn a_kernel_describes_itself() {
    let ptx = format!(
        "{HEADER} .shared .align 8 .b8 used[20]; .shared .b8 unused[99];
        .func helper() {{ st.shared.u8 [used], 1; ret; }}
        .entry k(.param .u8 a, .param .align 16 .b8 b[32], .param .u64 .ptr .align 1 c) .maxntid 64, 2, 1 {{
            .shared .align 4 .b8 own[4]; st.shared.u8 [own], 1; call helper, ();
        }}"
    );
    let module = Module::parse(&[&ptx]).unwrap();
    let kernel = &module.kernels()[0];
    let places: Vec<_> = kernel
        .parameters
        .iter()
        .map(|p| (p.offset, p.size))
        .collect();
    assert_eq!(places, [(0, 1), (16, 32), (48, 8)]);
    assert_eq!(
        (
            kernel.parameter_bytes,
            kernel.static_shared,
            kernel.max_threads
        ),
        (56, 24, Some(128))
    );
}

#[test]
fn printf_formats_like_c() {
    let bytes = |text: &str| {
        format!("{:?}", [text.as_bytes(), &[0]].concat())
            .replace('[', "{")
            .replace(']', "}")
    };
    let (format, name) = (bytes("%+d|%6.2f|%-4s|%#llx|%c%%|%*u|%y\n"), bytes("ab"));
    let ptx = file(
        &format!(
            ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
            .global .b8 format[] = {format}; .global .b8 name[] = {name};"
        ),
        ".local .align 8 .b8 list[48];
        st.local.u32 [list], 7; st.local.f64 [list+8], -2.5; st.local.u64 [list+16], name;
        st.local.u64 [list+24], 0xfedcba9876; st.local.v4.u32 [list+32], {122, 3, 9, 0};
        cvta.local.u64 %d1, list;
        { .param .b64 a; .param .b64 b; .param .b32 r;
          st.param.b64 [a], format; st.param.b64 [b], %d1; call (r), vprintf, (a, b); }",
    );
    let printed = run(&ptx, [1, 1], Strong).printed.into_inner().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&printed),
        "+7| -2.50|ab  |0xfedcba9876|z%|  9|%y\n"
    );
}

#[test]
fn damaged_ptx_is_refused_without_a_panic() {
    let error = Module::parse(&[&format!("{HEADER}\n.global .u32 x = {{1,, 2}};")])
        .err()
        .unwrap();
    assert_eq!(
        error.to_string(),
        "PTX file 0, line 5: expected a number, not `,`"
    );
    assert!(Module::parse(&["\x7fELF"]).is_err());

    let body = "shfl.sync.up.b32 %r1|%p1, %t, 1, 0, 1; mov.b64 {%r1, %r2}, %mine; bar.sync 0;
        atom.cas.b32 %r1, [%mine+0], 1, 2; st.v2.u32 [%mine], {%r1, %r2}; bfi.b32 %r1, 1, 2, 3, 4;
        { .param .b32 a; .param .b32 r; st.param.b32 [a], 3; call (r), fib, (a); }";
    let (ptx, gpu) = (file(FIBONACCI, body), Gpu::new());
    gpu.cancel.store(true, std::sync::atomic::Ordering::SeqCst);
    let (mut refused, mut launched) = (0, 0);
    for at in 0..ptx.len() {
        for rest in ["", &ptx[at + 1..], &ptx[(at + 5).min(ptx.len())..]] {
            let damaged = [&ptx[..at], rest].concat();
            match Module::parse(&[&damaged]) {
                Ok(module) if module.find_kernel(0, "k").is_some() => {
                    launched += usize::from(gpu.launch(&gpu.load(&[&damaged]), |_| {}).is_ok());
                }
                _ => refused += 1,
            }
        }
    }
    assert!(refused > 0 && launched > 0);
}
