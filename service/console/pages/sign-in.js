import { refresh } from "../address.js";
import { signIn } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { field, form, input, submit } from "../parts/forms.js";
import { heading, panel } from "../parts/layout.js";
import { problem } from "../parts/notices.js";

/** `fault` is why the key that this tab remembered was refused. */
export function signInPage(fault) {
  const key = input({ type: "password", required: true, autofocus: true });
  const where = t(
    "Ask your administrator for one. A new server writes its first key to the file whytree.key.",
  );
  return h(
    "div.narrow",
    panel(
      null,
      heading(t("Sign in"), t("Train decision trees, and get the reasons with every prediction.")),
      fault && problem(fault),
      form(
        () => signIn(key.value.trim()).then(refresh),
        field(t("API key"), key, where),
        submit(t("Sign in")),
      ),
    ),
  );
}
