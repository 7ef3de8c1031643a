//! A signed-in person's queue, grants and history.

use std::collections::BTreeSet;

use askama::Template;
use axum::Form;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;
use serde::Deserialize;

use super::page::{self, Frame, Outcome, render};
use super::visit::SignedIn;
use crate::approval::view::{place, summary};
use crate::directory::Directory;
use crate::store::approvals::{Item, State};
use crate::store::audit::word;
use crate::store::grants::Grant;
use crate::store::roster::Stop;
use crate::text::visible;

#[derive(Deserialize)]
pub(super) struct Named {
    pub id: String,
}

#[derive(Template)]
#[template(path = "front/web/templates/requests.html")]
struct RequestsPage {
    frame: Frame,
    is_queue: bool,
    items: Vec<Item>,
    pauses: Vec<String>,
    now: Timestamp,
}

#[derive(Template)]
#[template(path = "front/web/templates/grants.html")]
struct GrantsPage {
    frame: Frame,
    grants: Vec<Grant>,
}

pub(super) async fn queue(SignedIn(visit, session): SignedIn) -> Outcome {
    let items = visit.gate().queue.pending(&session.actor).await?;
    let (frame, pauses) = (visit.frame("/"), pauses(&visit.directory, &items));
    Ok(render(StatusCode::OK, &RequestsPage { frame, is_queue: true, items, pauses, now: Timestamp::now() }))
}

pub(super) async fn history(SignedIn(visit, session): SignedIn) -> Outcome {
    let (frame, items) = (visit.frame("/history"), visit.gate().queue.history(&session.actor).await?);
    Ok(render(
        StatusCode::OK,
        &RequestsPage { frame, is_queue: false, items, pauses: Vec::new(), now: Timestamp::now() },
    ))
}

pub(super) async fn grants(SignedIn(visit, session): SignedIn) -> Outcome {
    let grants = visit.gate().queue.grants(&session.actor).await?;
    Ok(render(StatusCode::OK, &GrantsPage { frame: visit.frame("/grants"), grants }))
}

pub(super) async fn revoke(SignedIn(visit, session): SignedIn, Form(Named { id }): Form<Named>) -> Outcome {
    visit.gate().queue.revoke_grants(session.actor, vec![id]).await?;
    visit.gate().in_force.refresh().await?;
    Ok(Redirect::to("/grants").into_response())
}

/// The pauses that would keep these requests from running, in words.
pub(super) fn pauses(directory: &Directory, items: &[Item]) -> Vec<String> {
    let pause = |item: &Item| {
        let entry = &item.request.entry;
        let (caller, mut hosts) = (directory.caller(entry.caller.as_ref()?)?, entry.host.as_ref()?.split(','));
        let Stop { what, by, reason, .. } = hosts.find_map(|host| directory.pause(caller, directory.host(host)?))?;
        let reason = reason.as_ref().map(|reason| format!(" ({})", visible(reason))).unwrap_or_default();
        Some(format!("{by} has paused {what}{reason}. Until that is lifted, an approval runs nothing."))
    };
    items.iter().filter_map(pause).collect::<BTreeSet<_>>().into_iter().collect()
}
