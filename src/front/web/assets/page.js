// Passkeys, push and clocks. Everything else on the page works without it.

const QUEUE_POLL_MS = 2000;

/** When each countdown ends, on this page's own clock. @type {WeakMap<Element, number>} */
const deadlines = new WeakMap();

for (const button of document.querySelectorAll("button[data-passkey]")) {
  button.addEventListener("click", (event) => attempt(event, /** @type {HTMLButtonElement} */ (button), usePasskey));
}
for (const form of document.forms) {
  const { confirm: question, vapid } = form.dataset;
  if (question) form.addEventListener("submit", (event) => confirm(question) || event.preventDefault());
  if (vapid) offerPush(form, vapid);
}
document.querySelector("[role=alert]:not(:empty)")?.scrollIntoView({ block: "center" });
showTimes();
setInterval(showTimes, 1000);
if (document.querySelector("[data-live]")) followQueue();

/**
 * Does a button's work, and says why if it fails.
 * @param {Event} event
 * @param {HTMLButtonElement} button
 * @param {(form: HTMLFormElement, button: HTMLButtonElement) => Promise<void>} work
 */
async function attempt(event, button, work) {
  event.preventDefault();
  button.disabled = true;
  try {
    await work(/** @type {HTMLFormElement} */ (button.form), button);
  } catch (error) {
    const alert = /** @type {Element} */ (document.querySelector("[role=alert]"));
    const { name, message } = /** @type {Error} */ (error);
    const declined = name === "NotAllowedError" && button.dataset["passkey"];
    alert.textContent = declined ? "The passkey prompt was closed, or this device has no passkey for it." : message;
    alert.scrollIntoView({ block: "nearest" });
  }
  button.disabled = false;
}

/**
 * Gets a challenge for the form as it stands, has the device answer it, and sends the form with the answer.
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement} button
 */
async function usePasskey(form, button) {
  const body = new URLSearchParams({ challenge: "" });
  new FormData(form).forEach((value, name) => body.set(name, String(value)));
  const response = await fetch(form.action, { method: "POST", body });
  if (!response.headers.get("content-type")?.includes("json")) {
    const cause = parse(await response.text()).querySelector("[data-cause], [role=alert]:not(:empty)");
    throw new Error(cause?.textContent ?? "That did not work. Load the page again.");
  }
  const { options: publicKey, state } = await response.json();
  publicKey.challenge = decode(publicKey.challenge);
  for (const named of [publicKey.user, publicKey.allowCredentials, publicKey.excludeCredentials].flat()) {
    if (named) named.id = decode(named.id);
  }
  const method = button.dataset["passkey"] === "create" ? "create" : "get";
  const answer = /** @type {PublicKeyCredential} */ (await navigator.credentials[method]({ publicKey }));
  // Not `toJSON`, which the credentials of some password managers lack.
  const parts = ["clientDataJSON", "attestationObject", "authenticatorData", "signature", "userHandle"];
  const given = parts.map((part) => [part, encode(Reflect.get(answer.response, part))]);
  const credential = { id: answer.id, rawId: encode(answer.rawId), type: answer.type, response: Object.fromEntries(given) };
  send(form, { passkey: JSON.stringify({ state, credential }) });
}

/**
 * @param {HTMLFormElement} form
 * @param {string} vapid The gateway's public key.
 */
async function offerPush(form, vapid) {
  const button = /** @type {HTMLButtonElement} */ (form.querySelector("button"));
  if (!("PushManager" in window)) {
    button.disabled = true;
    button.textContent = "This browser cannot be notified";
    return;
  }
  button.addEventListener("click", (event) => attempt(event, button, () => subscribe(form, vapid)));
  const { pushManager } = await navigator.serviceWorker.register("/worker.js");
  const own = await pushManager.getSubscription();
  const name = own && document.querySelector(`[data-endpoint="${CSS.escape(own.endpoint)}"] strong`);
  if (name) {
    name.textContent = "This device";
    form.hidden = true;
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {string} vapid
 */
async function subscribe(form, vapid) {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Allow notifications for this page in the browser's settings, and try again.");
  }
  const { pushManager } = await navigator.serviceWorker.ready;
  // An earlier one may be dead, or for another key.
  await (await pushManager.getSubscription())?.unsubscribe();
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: decode(vapid) });
  send(form, { endpoint: subscription.endpoint, ...subscription.toJSON().keys });
}

/**
 * Sends a form with more fields, which do not stay in it.
 * @param {HTMLFormElement} form
 * @param {Record<string, string>} fields
 */
function send(form, fields) {
  const add = (/** @type {FormDataEvent} */ { formData }) => {
    for (const [name, value] of Object.entries(fields)) formData.set(name, value);
  };
  form.addEventListener("formdata", add, { once: true });
  form.submit();
}

/** Replaces the queue only when it has changed, so that focus and selections stay. */
async function followQueue() {
  const outline = (/** @type {Element} */ main) =>
    [...main.querySelectorAll("a, .note")].map((part) => part.getAttribute("href") ?? part.textContent).join();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, QUEUE_POLL_MS));
    if (document.hidden) continue;
    const text = await fetch("/").then((response) => (response.ok ? response.text() : "")).catch(() => "");
    const page = parse(text);
    const [shown, fresh] = [document, page].map((each) => each.querySelector("[data-live]"));
    shown?.classList.toggle("stale", !text);
    if (text && !fresh) return location.reload();
    if (shown && fresh && outline(shown) !== outline(fresh)) {
      shown.replaceWith(fresh);
      document.title = page.title;
      showTimes();
    }
  }
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    if (time.title) continue;
    time.title = time.dateTime;
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
  for (const chip of document.querySelectorAll("[data-left]")) {
    const deadline = deadlines.get(chip) ?? Date.now() + Number(chip.getAttribute("data-left"));
    deadlines.set(chip, deadline);
    const left = Math.round((deadline - Date.now()) / 1000);
    const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
    const text = hours > 0 ? `${hours}h ${minutes}m` : `${minutes}m ${left % 60}s`;
    chip.textContent = left > 0 ? `${text} left` : "expired";
    chip.classList.toggle("pending", left > 0);
  }
}

/** @param {string} html */
function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

/** @param {string} text In base64url. */
function decode(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));
}

/** @param {ArrayBuffer | null | undefined} bytes */
function encode(bytes) {
  if (!bytes) return null;
  return btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
