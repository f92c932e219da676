// Every text of the console in Chinese, by its English.

import { analysis } from "./chinese/analysis.js";
import { models } from "./chinese/models.js";
import { terms } from "./chinese/terms.js";

export const chinese = { ...analysis, ...models, ...terms };
