// Confirmations, signing in, and the toast that says how an action went.

import { signIn } from "./api.js";
import { field, h, show, submitting } from "./dom.js";
import { sentence } from "./format.js";

const dialog = document.querySelector("dialog");
const toast = document.querySelector("output");
const TOAST_MS = 8000;
let toastTimer;

/**
 * Opens a dialog that asks before acting. `act` gets the form's fields, and returns the toast's
 * text. If it throws, the dialog stays and says why.
 */
export function confirm({ title, body, verb, isDangerous = false, act }) {
  const problem = h("p.problem", { role: "alert" });
  const go = h(isDangerous ? "button.danger" : "button.primary", verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const onsubmit = submitting(async (fields) => {
    go.disabled = true;
    try {
      say(await act(fields));
      if (go.isConnected) dialog.close();
    } catch (error) {
      if (go.isConnected && dialog.open) show(problem, sentence(error.message));
      else say(`${verb} failed: ${error.message}`);
    }
    go.disabled = false;
  });
  const buttons = h("div.buttons", cancel, go);
  dialog.replaceChildren(h("form", { onsubmit }, h("h2", title), body, problem, buttons));
  dialog.showModal();
}

export function say(text) {
  show(toast, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(toast), TOAST_MS);
}

export function askToSignIn() {
  confirm({
    title: "Sign in",
    body: [
      h("p", "Paste a token. This prints one for a local cluster:"),
      h("pre", "quorumex token $USER --role operator --dir DIRECTORY"),
      field("Token", h("input", { name: "token", type: "password", required: true })),
    ],
    verb: "Sign in",
    act: ({ token }) => signIn(token.trim()).then(() => "Signed in"),
  });
}

export function signInPrompt(text) {
  const button = h("button.primary", { onclick: askToSignIn }, "Sign in");
  return h("section.card.empty", h("p", text), button);
}
