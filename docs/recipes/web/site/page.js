import { follow, send } from "./bus.js";

const [login, add, status, list] = ["login", "add", "status", "changes"].map((id) => document.getElementById(id));
const show = (text) => (status.textContent = text);

login.onsubmit = async (event) => {
  event.preventDefault();
  const token = login.elements.token.value;
  const visit = { command: "counter.add", key: "door", data: { amount: 1 } };
  add.onclick = () => send(token, visit).catch((error) => show(error.message));
  login.hidden = true;
  add.disabled = false;
  try {
    for await (const change of follow(token, "counter/", (isOpen) => show(isOpen ? "Following." : "Reconnecting."))) {
      list.appendChild(document.createElement("li")).textContent = `${change.key}: ${change.state?.value ?? 0}`;
    }
  } catch (error) {
    show(error.message);
    login.hidden = false;
    add.disabled = true;
  }
};
