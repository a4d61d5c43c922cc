// Starts the page.

import { setUpChat } from "./chat.js";
import { find, showError } from "./dom.js";
import { setUpMetrics } from "./metrics.js";
import { setUpScrolling } from "./scroll.js";
import { setUpSettings } from "./settings.js";
import { checkStoredFormat, forgetOldFiles } from "./storage.js";

find("#base-url", HTMLElement).textContent = new URL("v1", location.href).href;
setUpSettings();
setUpScrolling();
setUpChat();
setUpMetrics();
forgetOldFiles();
try {
  checkStoredFormat();
} catch (error) {
  showError(error);
}
