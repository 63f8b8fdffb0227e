//! `commitwait::load`, on closures.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use commitwait::load::{EarlyEnd, Error, Load, Phase, Series};
use tokio::sync::Notify;

const HOUR: Duration = Duration::from_secs(3600);

fn short() -> Load {
    Load::new().clients(4).duration(Duration::from_millis(30))
}

async fn nothing(_: usize) -> Result<(), Infallible> {
    Ok(())
}

/// Runs one client, whose commit does `last` after ten that succeed.
async fn after_ten<C>(load: Load, last: impl Fn() -> C + Send + Sync + 'static) -> Error
where
    C: Future<Output = Result<(), Box<dyn std::error::Error>>> + Send + 'static,
{
    let calls = AtomicU64::new(0);
    let commit = move |_| {
        let last = (calls.fetch_add(1, Relaxed) == 10).then(&last);
        async { if let Some(last) = last { last.await } else { Ok(()) } }
    };
    load.clients(1).duration(HOUR).run(commit).await.unwrap_err()
}

#[tokio::test]
async fn each_call_is_one_commit_of_a_numbered_client() {
    let calls = Arc::new([const { AtomicU64::new(0) }; 4]);
    let counts = Arc::clone(&calls);
    let run = short().run(move |client| nothing(counts[client].fetch_add(1, Relaxed) as usize));
    let report = tokio::spawn(run).await.unwrap().unwrap();
    let calls = calls.each_ref().map(|calls| calls.load(Relaxed));
    assert!(calls.iter().all(|&calls| calls > 0));
    assert_eq!(report.commits(), calls.iter().sum::<u64>());
    assert_eq!(report.to_json()["commits"], report.commits());
    assert!(report.to_string().contains('█') && report.to_svg().contains("Throughput over time"));
}

#[tokio::test]
async fn an_error_ends_the_run_with_the_figures_so_far() {
    let error = after_ten(Load::new(), || async { Err("the disk is full".into()) }).await;
    assert_eq!(error.to_string(), "a commit of client 0 failed: the disk is full");
    let report = error.report();
    assert_eq!((report.commits(), report.unfinished()), (10, 1));
    assert_eq!(report.to_json()["error"], error.to_string());
    assert!(report.to_string().contains("then failed"), "{report}");
}

#[tokio::test]
async fn so_does_a_panic() {
    let error = after_ten(Load::new(), || async { panic!("page {} is torn", 7) }).await;
    assert_eq!(error.reason(), &EarlyEnd::Panicked("page 7 is torn".into()));
    assert_eq!(error.report().commits(), 10);
}

#[tokio::test]
async fn so_does_a_stall() {
    let timeout = Duration::from_secs(1);
    let error = after_ten(Load::new().stall_timeout(timeout), pending).await;
    assert_eq!(error.reason(), &EarlyEnd::Stalled { waiting: 1, timeout });
    assert_eq!((error.report().commits(), error.report().unfinished()), (10, 1));
    assert!(error.report().latency(1.0) >= timeout);
}

#[test]
fn so_does_a_commit_that_blocks_the_only_worker() {
    let load = Load::new().stall_timeout(Duration::from_secs(1));
    for load in [load.clone(), load.rate(1_000_000)] {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let (_release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let block = move || {
            let _ = released.lock().unwrap().recv();
            async { Ok(()) }
        };
        let error = runtime.block_on(after_ten(load, block));
        assert!(matches!(error.reason(), EarlyEnd::Stalled { waiting: 1, .. }), "{error}");
        assert_eq!((error.report().commits(), error.report().unfinished()), (10, 1));
    }
}

#[tokio::test]
async fn slow_commits_that_never_sleep_give_other_tasks_their_turn() {
    for load in [short(), short().rate(Load::MAX_RATE)] {
        let others = Arc::new(AtomicU64::new(0));
        let (count, calls) = (Arc::clone(&others), AtomicU64::new(0));
        let commit = move |_| {
            std::thread::sleep(Duration::from_millis(2));
            let count = Arc::clone(&count);
            tokio::spawn(async move { count.fetch_add(1, Relaxed) });
            let have_run = others.load(Relaxed);
            ready(if calls.fetch_add(1, Relaxed) < 10 { Ok(()) } else { Err(have_run) })
        };
        let error = load.clients(1).duration(HOUR).run(commit).await.unwrap_err();
        assert_eq!(error.reason(), &EarlyEnd::Failed { client: 0, error: "10".into() });
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_though_the_runtimes_clock_is_paused() {
    for load in [short(), short().rate(1000)] {
        assert!(load.run(nothing).await.unwrap().elapsed() >= Duration::from_millis(30));
    }
}

#[tokio::test]
async fn dropping_a_run_ends_its_clients() {
    for load in [short(), short().rate(1)] {
        let (calls, mut called) = tokio::sync::mpsc::channel(1);
        let run = load
            .duration(HOUR)
            .run(move |client| nothing(calls.try_send(()).map_or(0, |()| client)));
        tokio::select! {
            _ = run => unreachable!(),
            _ = called.recv() => {}
        }
        // The channel closes when the last client has dropped the closure.
        while called.recv().await.is_some() {}
    }
}

#[tokio::test]
async fn a_quantile_out_of_range_gives_the_nearest_end() {
    let report = short().run(nothing).await.unwrap();
    assert_eq!(report.latency(-1.0), report.latency(0.0));
    assert_eq!([99.0, f64::NAN].map(|at| report.latency(at)), [report.latency(1.0); 2]);
}

#[tokio::test]
async fn the_callers_text_stays_text_and_in_its_column() {
    let odd = "a\x1b[2J\n\0\u{ffff}";
    let report = short().run(nothing).await.unwrap();
    let noted = report.clone().with_name(odd).with_title(odd).with_remark(odd);
    let noted = noted.with_setting(odd, odd).with_figure(odd, odd).with_event(Duration::ZERO, odd);
    let mut series = Series::default();
    series.push(noted.clone());
    series.push(report.clone().with_name("a name that is wider than its column"));
    series.push(report);
    for text in [noted.to_string(), series.to_string(), series.to_svg()] {
        assert!(text.contains("a�[2J���") && !text.contains(['\x1b', '\0', '\u{ffff}']), "{text}");
    }
    assert_eq!(noted.to_json()["name"], odd);
    let table = series.to_string();
    let widths = Vec::from_iter(table.lines().rev().map(|row| row.chars().count()));
    assert_eq!(widths[..2], [widths[3]; 2], "{table}");
}

#[tokio::test]
async fn an_error_in_the_warm_up_has_no_figures() {
    let error = after_ten(Load::new().warmup(HOUR), || async { Err("no".into()) }).await;
    assert!(matches!(error.reason(), EarlyEnd::Failed { .. }));
    assert_eq!((error.report().due(), error.report().latency(0.5)), (0, Duration::ZERO));
    assert!(error.report().to_svg().contains("no commit was measured"));
}

#[tokio::test]
async fn commits_that_never_sleep_leave_room_for_progress_and_an_interrupt() {
    for load in [short(), short().rate(Load::MAX_RATE)] {
        let seen = Arc::new(Notify::new());
        let signal = Arc::clone(&seen).notified_owned();
        let load = load.duration(HOUR).interrupt_on(signal).on_progress(move |progress| {
            assert_eq!((progress.phase, progress.clients), (Phase::Measure, 4));
            if progress.commits > 0 {
                seen.notify_one();
            }
        });
        let error = load.run(nothing).await.unwrap_err();
        assert!(error.reason() == &EarlyEnd::Interrupted && error.report().commits() > 0);
        assert_eq!(load.run(nothing).await.unwrap_err().report().due(), 0);
    }
}

#[tokio::test]
async fn a_sweep_that_fails_keeps_its_earlier_steps() {
    let commit = |client| ready(if client < 3 { Ok(()) } else { Err("too many") });
    let series = short().sweep([1, 3], commit).await.unwrap();
    assert_eq!(series.to_json()["steps"][1]["clients"], 3);
    let error = short().sweep([1, 3, 4, 2], commit).await.unwrap_err();
    assert_eq!(Vec::from_iter(error.series().reports().iter().map(|r| r.clients())), [1, 3, 4]);
    assert!(error.series().to_string().contains("failed at"), "{}", error.series());
}

#[tokio::test]
async fn named_runs_stand_side_by_side() {
    for clients in [&[2][..], &[1, 2]] {
        let mut series = Series::default();
        for &count in clients {
            let report = short().clients(count).run(nothing).await.unwrap();
            ["old", "<new>"]
                .into_iter()
                .for_each(|name| series.push(report.clone().with_name(name)));
        }
        let (table, svg) = (series.to_string(), series.to_svg());
        assert_eq!(table.lines().filter(|row| row.starts_with("<new> ")).count(), clients.len());
        assert_eq!(svg.lines().filter(|&line| line == "&lt;new&gt;").count(), 2, "{svg}");
    }
}

#[tokio::test]
async fn settings_are_accepted_to_the_end_of_their_range_and_no_further() {
    let (load, tick) = (short().interrupt_on(ready(())), Duration::from_nanos(1));
    let most = load.clone().clients(Load::MAX_CLIENTS).rate(Load::MAX_RATE);
    let most = most.duration(Load::MAX_TIME).warmup(Load::MAX_TIME).stall_timeout(Duration::MAX);
    assert_eq!(most.run(nothing).await.unwrap_err().reason(), &EarlyEnd::Interrupted);
    for (wrong, setting) in [
        (load.clone().clients(0), "clients"),
        (load.clone().clients(Load::MAX_CLIENTS + 1), "clients"),
        (load.clone().rate(0), "rate"),
        (load.clone().rate(Load::MAX_RATE + 1), "rate"),
        (load.clone().duration(Duration::ZERO), "duration"),
        (load.clone().duration(Load::MAX_TIME + tick), "duration"),
        (load.clone().warmup(Load::MAX_TIME + tick), "warmup"),
    ] {
        let error = wrong.run(nothing).await.unwrap_err();
        assert!(matches!(error.reason(), EarlyEnd::Refused(why) if why.starts_with(setting)));
    }
    for clients in [vec![1, 0], vec![]] {
        let error = short().duration(HOUR).sweep(clients, nothing).await.unwrap_err();
        assert!(matches!(error.reason(), EarlyEnd::Refused(_)));
    }
}
