//! A queue's log, and whatever runs on it: a server, if this node serves the queue, and a mirror,
//! if the queue is mirrored.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use warren_cluster::NodeId;
use warren_cluster::group::{Kept, Status};
use warren_cluster::host::Timer;

use super::request::{Action, ChannelId, Counts, Inbox, Incarnation, News, Request};
use super::server::Server;
use super::state::QueueState;
use super::{QueueContext, QueueId};
use crate::log::{Log, Mirror, Mirroring, Shift};

/// How long a replica that knows of no leader keeps a channel waiting, before it says so. Another
/// replica may know better.
const SEEKER_PATIENCE: Duration = Duration::from_millis(500);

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
    id: QueueId,
    context: Arc<QueueContext>,
    pub log: Log<QueueState>,
    pub server: Option<Server>,
    pub mirror: Option<Mirror>,
    /// Channels that want to resume while there is no leader, each until a time.
    seekers: VecDeque<(Instant, Request, Arc<dyn Inbox>)>,
    /// Some of this replica's messages can't be read, and it has yet to be rebuilt.
    is_damaged: bool,
    timer: Timer,
}

impl Running {
    pub fn new(context: &Arc<QueueContext>, id: QueueId, mut log: Log<QueueState>) -> Self {
        let server = (!log.is_mirrored()).then(|| {
            let incarnation = Incarnation(context.host.random.next_u64());
            Server::new(id, incarnation, &mut log, Instant::now(), |_| false)
        });

        Self {
            id,
            context: context.clone(),
            log,
            server,
            mirror: None,
            seekers: VecDeque::new(),
            is_damaged: false,
            timer: Timer::default(),
        }
    }

    pub fn report(&self) -> Option<Report> {
        let group = &self.mirror.as_ref()?.group;

        Some(Report {
            leader: group.leader(),
            counts: self.server.as_ref().map(Server::counts),
            messages: self.log.machine().messages().live().count(),
            status: group.status(),
        })
    }

    /// Starts the replica, or tells it of a new placement.
    pub fn place(&mut self, mirroring: Mirroring, task: &mut Context<'_>) -> io::Result<()> {
        self.poll_mirror(task)?;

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
            self.handle_damage(task)?;
            self.poll_mirror(task)?;
            self.answer_seekers();

            let mut has_more = self
                .server
                .as_mut()
                .is_some_and(|server| server.poll(&mut self.log, task));
            has_more |= self.poll_mirror(task)?;
            self.log.poll_checkpoint(self.mirror.as_ref(), task);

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
            server.release_confirms(&mut self.log, &self.context.storage, task);
        }
        Ok(())
    }

    /// True if the server has something new to look at.
    fn poll_mirror(&mut self, task: &mut Context<'_>) -> io::Result<bool> {
        let unapplied = self.log.unapplied();
        let mut has_shifted = false;

        while let Some(mirror) = &mut self.mirror
            && let Some(shift) = mirror.poll(&mut self.log, &self.context.storage, task)?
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
            let incarnation = Incarnation(placement.generation + 1);
            let is_in_reach = |channel: ChannelId| match channel.node == *node {
                true => channel.boot == *boot,
                false => transport
                    .link(channel.node)
                    .is_some_and(|link| link.peer_boot() == channel.boot),
            };
            self.server = Some(Server::new(
                self.id,
                incarnation,
                &mut self.log,
                Instant::now(),
                is_in_reach,
            ));
            self.context.metrics.elections.inc();
        }

        Ok(has_shifted || self.log.has_applied() || unapplied != self.log.unapplied())
    }

    fn stop_serving(&mut self) {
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
    fn handle_damage(&mut self, task: &mut Context<'_>) -> io::Result<()> {
        let lost = self.log.store().take_lost();
        if lost.is_empty() && !self.is_damaged {
            return Ok(());
        }
        self.poll_mirror(task)?;

        let mut is_alone = true;
        if let Some(mirror) = &mut self.mirror {
            let replicas = mirror.group.status().replicas;
            let voters = || replicas.iter().filter(|replica| replica.is_voter);
            is_alone = voters().count() == 1;

            if voters().filter(|voter| voter.is_reachable).count() > voters().count() / 2 + 1 {
                tracing::error!(queue = %self.id, "rebuilding a damaged replica from its peers");
                mirror.reincarnate(&mut self.log, Kept::Nothing)?;
                self.is_damaged = false;
                self.stop_serving();
                return Ok(());
            }
            if lost.is_empty() {
                return Ok(());
            }

            // Only once, or two damaged replicas would pass the lead back and forth.
            if !is_alone && !std::mem::replace(&mut self.is_damaged, true) {
                mirror.group.hand_over(None);
            }
            mirror.abandon_reads();
        }

        if let Some(server) = &mut self.server {
            server.give_up(&mut self.log, &lost, is_alone);
        }
        Ok(())
    }

    /// True if a deadline has come.
    fn poll_time(&mut self, task: &mut Context<'_>) -> bool {
        let seeker = self.seekers.front().map(|(until, ..)| *until);
        let server = self.server.as_ref().and_then(Server::deadline);

        let is_due = self
            .timer
            .poll(seeker.into_iter().chain(server).min(), task);
        if let Some(server) = self.server.as_mut().filter(|_| is_due) {
            server.handle_timeout(&mut self.log, Instant::now());
        }
        is_due
    }
}
