//! openraft's requests to other replicas, over peer links. A request fails when its link closes.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Timeout, Unreachable};
use openraft::network::{Backoff, RPCOption, RPCTypes};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::message::{Body, Message, Reply, Request};
use super::shared::{Handle, Progress, Read, Shared, Work};
use super::store::Snapshot;
use super::types::{Carrier, ReplicaId, Types, Vote};
use crate::{Lane, Link};

/// A replica that takes longer to answer over an open link has a disk that hangs.
const REPLY_TIME: Duration = Duration::from_secs(10);

/// Requests on their way to one follower. Beyond them, entries gather into larger requests.
const PIPELINE_DEPTH: usize = 4;

/// A leader that holds this much for slow followers lets them catch up by transfer instead.
pub const RETAINED_SIZE_MAX: usize = 16 << 20;

/// The pauses between tries of a replica that does not answer. A new link ends the pause at once.
const BACKOFF_FIRST: Duration = Duration::from_millis(2);
const BACKOFF_MAX: Duration = Duration::from_secs(30);

pub struct Network(pub Handle);

pub struct Peer {
    shared: Handle,
    target: ReplicaId,
    /// After a transfer that has failed.
    pause: Duration,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: ReplicaId, _: &EmptyNode) -> Peer {
        Peer {
            shared: self.0.clone(),
            target,
            pause: BACKOFF_FIRST,
        }
    }
}

impl Shared {
    pub fn send(&self, link: &Link, number: u64, body: Body) {
        let lane = match &body {
            Body::Request(_, Request::Append(_) | Request::Fill(..) | Request::Install(..)) => {
                Lane::Bulk
            }
            // These must not overtake the entries before them.
            Body::Request(_, Request::Transfer(_)) | Body::Resigned => Lane::Bulk,
            _ => Lane::Control,
        };

        let message = Message {
            generation: self.generation,
            from: self.id,
            number,
            body,
        };
        self.transport.send(link, lane, message.encode());
    }
}

fn unreachable(reason: &str) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(reason))
}

fn has_reached(progress: &Progress, goal: &Progress) -> bool {
    goal.iter().all(|&(strand, goal)| {
        let mut ends = progress.iter();
        ends.any(|&(other, end)| other == strand && end >= goal)
    })
}

fn unexpected<T>(_: Reply) -> Result<T, Unreachable<Types>> {
    Err(unreachable("the replica is not there"))
}

/// Forgets a request whose caller has given up.
struct Unanswered(Handle, u64);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.borrow_mut().unanswered.remove(&self.1);
    }
}

impl Peer {
    /// Sends at once, so that requests keep the order of the calls.
    fn ask(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Reply, Unreachable<Types>>> + use<> {
        let (answer, reply) = oneshot::channel();
        let mut shared = self.shared.borrow_mut();
        shared.last_request += 1;
        let number = shared.last_request;

        if let Some(link) = shared.transport.link(self.target.node) {
            shared.send(&link, number, Body::Request(self.target, request));
            shared.unanswered.insert(number, (link, answer));
        }

        let unanswered = Unanswered(self.shared.clone(), number);
        async move {
            let reply = timeout(REPLY_TIME, reply).await;
            drop(unanswered);
            reply
                .ok()
                .and_then(Result::ok)
                .ok_or_else(|| unreachable("no answer"))
        }
    }

    fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Result<AppendResult<Types>, RPCError<Types>>> + use<> {
        let reply = self.ask(Request::Append(request));

        async {
            match reply.await? {
                Reply::Appended(matched) => Ok(Ok(matched)),
                Reply::Conflict(log_id) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
                Reply::Outvoted(vote) => Ok(Err(AppendError::HigherVote(vote))),
                other => Ok(unexpected(other)?),
            }
        }
    }

    async fn poll(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.ask(request).await? {
            Reply::Voted(response) => Ok(response),
            other => Ok(unexpected(other)?),
        }
    }

    /// Nothing ends openraft's own pause between transfers, so a replica that had been away for
    /// long would wait it out. It makes none after a timeout, and a new link ends this one.
    async fn transfer_or_pause(
        &mut self,
        vote: Vote,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let links_changed = self.shared.borrow().links_changed.clone().notified_owned();
        if let Ok(response) = self.transfer(vote).await {
            return Ok(response);
        }

        self.pause = match timeout(self.pause, links_changed).await {
            Ok(()) => BACKOFF_FIRST,
            Err(_) => BACKOFF_MAX.min(self.pause * 2),
        };
        Err(StreamingError::Timeout(Timeout {
            action: RPCTypes::InstallSnapshot,
            id: self.shared.borrow().id,
            target: self.target,
            timeout: REPLY_TIME,
        }))
    }

    /// Sends what the replica lacks, piece by piece, until it has reached the state as it is now.
    /// What it has been sent stays, so a broken transfer resumes where it was.
    async fn transfer(&self, vote: Vote) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let (mut fill, mut end, mut last) = (None, Progress::new(), None);

        loop {
            let from = match self.ask(Request::Fill(vote, fill)).await? {
                Reply::Filled(progress) => progress,
                other => return unexpected(other),
            };
            if let Some((meta, state)) = last.filter(|_| has_reached(&from, &end)) {
                return match self.ask(Request::Install(vote, meta, state)).await? {
                    Reply::Installed(vote) => Ok(SnapshotResponse::new(vote)),
                    other => unexpected(other),
                };
            }

            let (answer, piece) = oneshot::channel();
            self.shared
                .borrow_mut()
                .push(Work::Read(Read { from, answer }));
            let piece = piece
                .await
                .map_err(|_| unreachable("the state can't be read"))?;
            (fill, end, last) = (Some(piece.fill.into()), piece.end, piece.last);
        }
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> LocalBoxFuture<
        's,
        Result<LocalBoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static,
    {
        let peer = &*self;
        let replies = requests
            .map(|request| peer.append(request))
            .buffered(PIPELINE_DEPTH);

        // openraft purges nothing that a stream may still need, so a slow one has to end.
        let replies = replies.map(|reply| {
            let shared = peer.shared.borrow();
            let is_behind = |matched: &Option<_>| *matched < shared.applied.last_log_id;
            match reply {
                Ok(Ok(matched))
                    if shared.entries_size > RETAINED_SIZE_MAX * 2 && is_behind(&matched) =>
                {
                    Err(unreachable("the replica is too slow").into())
                }
                reply => reply,
            }
        });
        Box::pin(async { Ok(replies.boxed_local()) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Request::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            response = self.transfer_or_pause(vote) => response,
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.ask(Request::Transfer(request)).await? {
            Reply::Transferred(response) => Ok(response),
            other => Ok(unexpected(other)?),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let double = |pause: &Duration| Some(BACKOFF_MAX.min(*pause * 2));
        Some(Backoff::new(std::iter::successors(
            Some(BACKOFF_FIRST),
            double,
        )))
    }
}
