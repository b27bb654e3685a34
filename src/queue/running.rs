//! A queue's log, and whatever runs on it: a server, if this node serves the queue, and a mirror,
//! if the queue is mirrored.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::Instant;
use warren_cluster::NodeId;
use warren_cluster::group::{Kept, Status};
use warren_cluster::host::Timer;

use super::Settings;
use super::board::Board;
use super::handle::Profile;
use super::request::{Action, ChannelId, Counts, Inbox, Incarnation, News, Request};
use super::server::Server;
use super::state::QueueState;
use crate::log::{Log, Mirror, Mirroring, Shift, Ticket};
use crate::storage::Ranges;

/// How long a replica that knows of no leader keeps a channel waiting, before it says so. Another
/// replica may know better.
const SEEKER_PATIENCE: Duration = Duration::from_millis(500);

/// How long a damaged replica keeps a lead that has come back to it. If the others are damaged too,
/// they take turns, and each delivers what it can read.
const DAMAGED_LEAD_TIME: Duration = Duration::from_millis(500);

/// One replica's view of its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub leader: Option<NodeId>,
    /// The queue's counts, if this replica serves it.
    pub counts: Option<Counts>,
    /// The messages that this replica holds.
    pub messages: u64,
    pub status: Status,
}

pub struct Running {
    profile: Profile,
    pub log: Log<QueueState>,
    pub server: Option<Server>,
    pub mirror: Option<Mirror>,
    /// Channels that want to resume while there is no leader, each until a time.
    seekers: VecDeque<(Instant, Request, Arc<dyn Inbox>)>,
    /// The messages that this replica can't read, until it is rebuilt.
    unreadable: Ranges,
    gives_way_at: Option<Instant>,
    /// Who waits for the commit of which proposals.
    flushes: Vec<(Ticket, oneshot::Sender<()>)>,
    inspections: Vec<oneshot::Sender<()>>,
    timer: Timer,
}

impl Running {
    pub fn new(profile: &Profile, mut log: Log<QueueState>) -> Self {
        let server = (!log.is_mirrored()).then(|| {
            let incarnation = Incarnation(profile.context.host.random.next_u64());
            Server::new(
                profile.clone(),
                incarnation,
                &mut log,
                Instant::now(),
                |_| false,
            )
        });

        Self {
            profile: profile.clone(),
            log,
            server,
            mirror: None,
            seekers: VecDeque::new(),
            unreadable: Ranges::default(),
            gives_way_at: None,
            flushes: Vec::new(),
            inspections: Vec::new(),
            timer: Timer::default(),
        }
    }

    pub fn report(&self) -> Option<Report> {
        let group = &self.mirror.as_ref()?.group;

        Some(Report {
            leader: group.leader(),
            counts: self.server.as_ref().map(Server::counts),
            messages: self.log.machine().messages().live_count(),
            status: group.status(),
        })
    }

    pub fn inspect(&mut self, done: oneshot::Sender<()>) {
        self.inspections.retain(|earlier| !earlier.is_closed());
        self.inspections.push(done);
    }

    #[inline]
    pub fn answer_inspections(&mut self, board: &Board) {
        if self.inspections.is_empty() {
            return;
        }

        if let Some(server) = &mut self.server {
            let Some(mut details) = server.details(&mut self.log) else {
                return;
            };
            details.group = self.mirror.as_ref().map(|mirror| mirror.group.status());
            board.post_details(details);
        }
        self.inspections.clear();
    }

    pub fn configure(&mut self, settings: Arc<Settings>) {
        if let Some(server) = &mut self.server {
            server.configure(&mut self.log, settings.clone());
        }
        self.profile.settings = settings;
    }

    /// Starts the replica, or tells it of a new placement.
    pub fn place(&mut self, mirroring: Mirroring, task: &mut Context<'_>) -> io::Result<()> {
        self.poll_mirror(task)?;
        if let Some(server) = self.server.as_mut().filter(|_| !self.log.is_mirrored()) {
            server.prepare_to_mirror(&mut self.log);
        }

        match &mut self.mirror {
            Some(mirror) => mirror.place(&mut self.log, mirroring.placement)?,
            None => self.mirror = Some(Mirror::start(&mut self.log, mirroring)?),
        }
        if !self.mirror.as_ref().is_some_and(Mirror::is_serving) {
            self.stop_serving();
        }
        Ok(())
    }

    /// Passes the lead on, with every settlement so far. False if no replica is fit for it.
    pub fn hand_over(&mut self, to: Option<NodeId>, task: &mut Context<'_>) -> io::Result<bool> {
        self.log.ticket_for_all();
        self.poll_mirror(task)?;

        let mirror = self.mirror.as_mut().filter(|mirror| mirror.is_serving());
        Ok(mirror.is_some_and(|mirror| mirror.group.hand_over(to)))
    }

    /// Drops `done` once all that was proposed is durable, or this replica no longer serves.
    pub fn flush(&mut self, done: oneshot::Sender<()>) {
        if self.server.is_some() {
            self.flushes.push((self.log.ticket_for_all(), done));
        }
    }

    pub fn handle_request(&mut self, request: Request, inbox: Arc<dyn Inbox>) {
        if let Some(server) = &mut self.server {
            return server.handle_request(&mut self.log, request, inbox);
        }

        match request.action {
            Action::Resume { .. } => {
                self.seekers
                    .push_back((Instant::now() + SEEKER_PATIENCE, request, inbox))
            }
            Action::Interrupt | Action::Detach => self.seekers.retain(|(_, seeker, _)| {
                seeker.channel != request.channel || seeker.epoch > request.epoch
            }),
            _ => inbox.notify(request.reply(News::Moved(self.other_leader()))),
        }
    }

    fn other_leader(&self) -> Option<NodeId> {
        let mirror = self.mirror.as_ref()?;
        mirror
            .group
            .leader()
            .filter(|leader| *leader != mirror.mirroring().node)
    }

    /// Tells every channel that waits here the same news.
    pub fn tell_all(&mut self, news: impl Fn() -> News) {
        self.server.iter().for_each(|server| server.tell_all(&news));
        for (_, seeker, inbox) in self.seekers.drain(..) {
            inbox.notify(seeker.reply(news()));
        }
    }

    /// Does all that can be done now, and arranges to be woken for the rest.
    pub fn poll(&mut self, task: &mut Context<'_>) -> io::Result<()> {
        loop {
            self.log.store().poll_finished(task);
            self.poll_mirror(task)?;
            self.handle_damage()?;
            self.answer_seekers();

            let mut has_more = self
                .server
                .as_mut()
                .is_some_and(|server| server.poll(&mut self.log, task));
            has_more |= self.poll_mirror(task)?;
            self.log.poll_checkpoint(self.mirror.as_ref(), task);

            // Here, so that what it lacks is fetched, and what has come is seen before it is evicted.
            if let Some(server) = self
                .server
                .as_mut()
                .filter(|_| !self.inspections.is_empty())
            {
                server.details(&mut self.log);
            }

            let was_behind = self.log.store().is_behind();
            let has_readers =
                self.mirror.is_some() || self.server.as_ref().is_some_and(Server::has_readers);
            has_more |= self.log.store().poll_started(has_readers, task).is_ready();
            has_more |= was_behind && !self.log.store().is_behind();

            if !(has_more | self.poll_time(task)) {
                break;
            }
        }

        if let Some(server) = &mut self.server {
            server.release_confirms(&mut self.log, &self.profile.context.storage, task);
        }
        self.flushes
            .retain(|(ticket, _)| !self.log.poll_durable(*ticket, task));
        Ok(())
    }

    /// True if the server has something new to look at.
    fn poll_mirror(&mut self, task: &mut Context<'_>) -> io::Result<bool> {
        let unapplied = self.log.unapplied();
        let mut has_shifted = false;

        while let Some(mirror) = &mut self.mirror
            && let Some(shift) = mirror.poll(&mut self.log, &self.profile.context.storage, task)?
        {
            has_shifted = true;
            let Mirroring {
                node,
                boot,
                placement,
                transport,
                ..
            } = mirror.mirroring();

            if shift == Shift::Following {
                self.stop_serving();
                continue;
            }
            let first = self.log.machine().summary().first_incarnation;
            let incarnation = Incarnation(first.wrapping_add(placement.generation));
            let is_in_reach = |channel: ChannelId| match channel.node == *node {
                true => channel.boot == *boot,
                false => transport
                    .link(channel.node)
                    .is_some_and(|link| link.peer_boot() == channel.boot),
            };
            self.server = Some(Server::new(
                self.profile.clone(),
                incarnation,
                &mut self.log,
                Instant::now(),
                is_in_reach,
            ));
            self.profile.context.metrics.elections.inc();
        }

        Ok(has_shifted || self.log.has_applied() || unapplied != self.log.unapplied())
    }

    fn stop_serving(&mut self) {
        self.gives_way_at = None;
        self.flushes.clear();

        let leader = self.other_leader();
        self.server
            .take()
            .inspect(|server| server.tell_all(|| News::Moved(leader)));
    }

    fn answer_seekers(&mut self) {
        if self.seekers.is_empty() {
            return;
        }

        let (leader, now) = (self.other_leader(), Instant::now());
        let is_over = self.server.is_some() || leader.is_some();
        while let Some((_, seeker, inbox)) = self
            .seekers
            .pop_front_if(|(until, ..)| is_over || *until <= now)
        {
            match &mut self.server {
                Some(server) => server.handle_request(&mut self.log, seeker, inbox),
                None => inbox.notify(seeker.reply(News::Moved(leader))),
            }
        }
    }

    /// A replica that can't read its own messages is rebuilt from the others, if they can carry on
    /// without it. Until then it lets another lead.
    /// Only a queue with no other copy gives the messages up.
    fn handle_damage(&mut self) -> io::Result<()> {
        let lost = self.log.store().take_lost();
        if lost.is_empty() && self.unreadable.is_empty() {
            return Ok(());
        }

        let (known, now) = (std::mem::take(&mut self.unreadable), Instant::now());
        let messages = self.log.machine().messages();
        for range in known.iter().chain(lost.iter()) {
            self.unreadable.extend(messages.live_within(range));
        }

        let replicas = self.mirror.iter().flat_map(|it| it.group.status().replicas);
        let voters: Vec<_> = replicas.filter(|replica| replica.is_voter).collect();
        let in_reach = voters.iter().filter(|voter| voter.is_reachable).count();

        match (&mut self.mirror, &mut self.server) {
            (Some(mirror), _) if in_reach > voters.len() / 2 + 1 => {
                tracing::error!(queue = %self.profile.id, "rebuilding a damaged replica from its peers");
                mirror.reincarnate(&mut self.log, Kept::Nothing)?;
                self.unreadable = Ranges::default();
                self.stop_serving();
            }
            (Some(mirror), Some(server)) if voters.len() > 1 => {
                if !lost.is_empty() {
                    mirror.abandon_reads();
                }
                if known.is_empty() || self.gives_way_at.take_if(|at| *at <= now).is_some() {
                    mirror.group.hand_over(None);
                }
                self.gives_way_at.get_or_insert(now + DAMAGED_LEAD_TIME);
                server.stop_at(self.unreadable.first().map(|range| range.start));
            }
            (_, Some(server)) => {
                server.give_up(&mut self.log, &std::mem::take(&mut self.unreadable));
                server.stop_at(None);
            }
            (_, None) => {}
        }

        if self.unreadable.is_empty() {
            self.gives_way_at = None;
        }
        Ok(())
    }

    /// True if a deadline has come.
    pub fn poll_time(&mut self, task: &mut Context<'_>) -> bool {
        let seeker = self.seekers.front().map(|(until, ..)| *until);
        let server = self.server.as_ref().and_then(Server::deadline);

        let is_due = self.timer.poll(
            [seeker, server, self.gives_way_at]
                .into_iter()
                .flatten()
                .min(),
            task,
        );
        if let Some(server) = self.server.as_mut().filter(|_| is_due) {
            server.handle_timeout(&mut self.log, Instant::now());
        }
        is_due
    }
}
