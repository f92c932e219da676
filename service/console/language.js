// English is written in place, and is the key to the Chinese.

import { chinese } from "./chinese.js";

const STORED = "whytree.language";

export const LANGUAGES = [
  ["en", "English"],
  ["zh", "中文"],
];

export const language = localStorage.getItem(STORED) ?? (navigator.language.startsWith("zh") ? "zh" : "en");
export const locale = language === "zh" ? "zh-CN" : "en-GB";

/** The text in the reader's language, with {0} and {1} replaced by the values. */
export const t = (english, ...values) =>
  ((language === "zh" && chinese[english]) || english).replace(/\{(\d)\}/g, (_, at) => values[at]);

export function switchLanguage() {
  localStorage.setItem(STORED, language === "zh" ? "en" : "zh");
  location.reload();
}
