//! The streams that follow one operation, or all events.

use futures_util::{StreamExt, stream};
use hostler_api::v1;
use hostler_core::names::Name;
use tokio_stream::wrappers::WatchStream;

use super::messages;
use super::reply::{Stream, error};
use crate::access::{Caller, Permission};
use crate::hiding::Screen;
use crate::operations::{Event, EventKind, Found, Subscription};

/// The operation as it stands and then at each change, up to its end.
pub fn operation(found: Found, caller: Caller, screen: Screen) -> Stream<v1::WatchOperationResponse> {
    let changes = match found {
        Found::Past(operation) => stream::iter([*operation]).boxed(),
        Found::Live(handle) => WatchStream::new(handle.watch()).boxed(),
    };
    let until_ended = stream::unfold(Some(changes), |changes| async move {
        let mut changes = changes?;
        let operation = changes.next().await?;
        let rest = operation.ended.is_none().then_some(changes);
        Some((operation, rest))
    });
    let responses = until_ended.map(move |operation| {
        // An operation on an ISO learns its workspaces only when its turn comes.
        caller.check_may_follow(&operation).map_err(error)?;
        let operation = Some(messages::operation(operation, &screen, false));
        Ok(v1::WatchOperationResponse { operation })
    });
    responses.boxed()
}

/// The events that the caller may see, of one workspace or of all.
pub fn events(
    subscription: Subscription,
    only: Option<Name>,
    caller: Caller,
    screen: Screen,
) -> Stream<v1::WatchEventsResponse> {
    let all = stream::unfold(subscription, |mut subscription| async move {
        let event = subscription.next().await?;
        Some((event, subscription))
    });
    let is_wanted = move |event: &Event| {
        let is_asked_for = only.is_none() || event.workspace == only || event.kind == EventKind::Lost;
        is_asked_for && caller.may(Permission::Events, event.workspace.as_deref())
    };
    let wanted = all.filter(move |event| std::future::ready(is_wanted(event)));
    let responses = wanted.map(move |event| {
        let event = Some(messages::event(event, &screen));
        Ok(v1::WatchEventsResponse { event })
    });
    responses.boxed()
}
