// A reason's text, which the API has as one string or as one for each language.

/** A single string is shown under the language that it is written in. */
export function byLanguage(text) {
  const texts = typeof text === "string" ? { [/\p{Script=Han}/u.test(text) ? "zh" : "en"]: text } : text;
  return { en: "", zh: "", ...texts };
}

/** A text in only one language serves for both. */
export function joinedText(english, chinese) {
  const [en, zh] = [english.trim(), chinese.trim()];
  return en && zh ? { en, zh } : en || zh || null;
}
