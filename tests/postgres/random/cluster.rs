//! Four servers, and what can be done to them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::judge::Record;
use crate::harness::{primary, url_of};
use crate::support::{Link, Programs, Server};

pub(super) const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// How long a standby may take to catch up, before it is taken to be broken and is rebuilt.
const CATCH_UP_TIME: Duration = Duration::from_millis(500);

pub(super) struct Cluster {
    pub(super) primary: usize,
    pub(super) servers: Vec<Server>,
    /// For each standby, its upstream and the link to it.
    upstreams: [Option<(usize, Link)>; 4],
    pub(super) records: Arc<Mutex<[Record; 4]>>,
}

impl Cluster {
    pub(super) fn start(programs: &Programs) -> Cluster {
        let (servers, upstreams, records) =
            (vec![primary(programs)], Default::default(), Arc::default());
        let mut cluster = Cluster { primary: 0, servers, upstreams, records };
        for index in 1..NAMES.len() {
            let mut standby = cluster.copy_primary(index);
            standby.start_on_a_free_port();
            cluster.servers.push(standby);
        }
        cluster
    }

    fn copy_primary(&mut self, index: usize) -> Server {
        let (copy, link) = (self.primary().backup(), Link::to(self.primary().port()));
        copy.write("standby.signal", "");
        let (port, name) = (link.port(), NAMES[index]);
        copy.configure(&format!(
            "primary_conninfo = 'host=127.0.0.1 port={port} user=postgres application_name={name}'"
        ));
        self.upstreams[index] = Some((self.primary, link));
        copy
    }

    pub(super) fn url(&self) -> String {
        url_of(&Vec::from_iter(&self.servers))
    }

    pub(super) fn primary(&self) -> &Server {
        &self.servers[self.primary]
    }

    pub(super) fn standbys(&self) -> Vec<usize> {
        (0..NAMES.len()).filter(|&index| self.upstreams[index].is_some()).collect()
    }

    pub(super) fn switch_segments(&self) {
        println!("switch segments");
        // A checkpoint that was under way would write into the next segment.
        self.primary().sql("CHECKPOINT; SELECT pg_switch_wal()");
    }

    pub(super) fn stall(&self, standby: usize) {
        println!("stall {standby}");
        self.upstreams[standby].iter().for_each(|(_, link)| link.stall_after(0));
    }

    pub(super) fn resume(&self) {
        println!("resume every link");
        self.upstreams.iter().flatten().for_each(|(_, link)| link.resume());
    }

    /// Points `standby` at `upstream`, unless that would make a ring.
    pub(super) fn repoint(&mut self, standby: usize, upstream: usize) {
        println!("point {standby} at {upstream}");
        let above =
            |&server: &usize| self.upstreams[server].as_ref().map(|(upstream, _)| *upstream);
        if std::iter::successors(Some(upstream), above).all(|server| server != standby) {
            let link = Link::to(self.servers[upstream].port());
            self.servers[standby].follow(NAMES[standby], link.port());
            self.upstreams[standby] = Some((upstream, link));
        }
    }

    /// Returns `false` if the server does not start again, as one from a lost history may not.
    pub(super) fn restart(&mut self, server: usize, is_clean: bool) -> bool {
        println!("restart {server}");
        self.records.lock().unwrap()[server].restarts += 1;
        if is_clean {
            self.servers[server].stop();
        } else {
            self.servers[server].crash();
        }
        let has_started = self.servers[server].start_if_able();
        self.upstreams[server].take_if(|_| !has_started);
        has_started
    }

    /// Kills the primary, promotes `successor`, and returns its timeline.
    pub(super) fn fail_over(&mut self, successor: usize) -> u32 {
        println!("promote {successor}");
        let rows = self.primary().sql("SELECT id FROM t");
        let rows = rows.lines().map(|id| id.parse().unwrap()).collect();
        self.records.lock().unwrap()[self.primary].rows_at_death = Some(rows);
        self.servers[self.primary].crash();
        self.servers[successor].promote();
        (self.primary, self.upstreams[successor]) = (successor, None);
        let file = self.primary().sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
        u32::from_str_radix(&file[..8], 16).unwrap()
    }

    /// Replaces each server that is dead, or does not replay what the primary writes now.
    pub(super) fn rebuild_broken(&mut self) {
        self.resume();
        self.primary().sql("CREATE TABLE IF NOT EXISTS probes (id text)");
        let probe =
            self.primary().sql("INSERT INTO probes VALUES (gen_random_uuid()) RETURNING id");
        let deadline = Instant::now() + CATCH_UP_TIME;
        let follows = |standby: &Server| loop {
            if standby.sql("SELECT to_regclass('probes') IS NOT NULL") == "t"
                && standby.sql(&format!("SELECT count(*) FROM probes WHERE id = '{probe}'")) == "1"
            {
                return true;
            } else if Instant::now() > deadline {
                return false;
            }
        };
        let sound =
            Vec::from_iter(self.standbys().into_iter().filter(|&s| follows(&self.servers[s])));
        for index in 0..NAMES.len() {
            if index != self.primary && !sound.contains(&index) {
                println!("rebuild {index}");
                let port = self.servers[index].port();
                self.servers[index] = self.copy_primary(index);
                self.servers[index].start_on(port);
                self.records.lock().unwrap()[index].rows_at_death = None;
            }
        }
    }
}
