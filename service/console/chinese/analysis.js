// Exploring data, performance, scorecards, policy and monitoring.

export const analysis = {
  "A policy rule reads {0}, which this data lacks, so no rule is applied here.":
    "策略规则用到 {0}，但该数据没有此列，因此这里未应用任何规则。",
  "A score is {0} plus the points of one bin from each table. A higher score is safer.":
    "评分等于基础分 {0} 加上每个变量所在分箱的得分。评分越高，风险越低。",
  "Actual ↓ / predicted →": "实际 ↓ / 预测 →",
  "Approval curve": "通过率曲线",
  "Average bad rate": "平均坏样本率",
  "Bad cases declined": "坏样本被拒比例",
  "Bad cases so far": "累计坏样本占比",
  "Bad cases": "坏样本",
  "Bad rate among the approved": "通过样本的坏样本率",
  "Calibration": "校准曲线",
  "Chance": "随机",
  "Classes": "各类别表现",
  "Click the curve, move a slider or type a risk. A blank means no such cut-off.":
    "可点击曲线、拖动滑块或输入风险值。留空表示不设该阈值。",
  "Compare the training rows with": "与训练样本对比的数据",
  "Confusion matrix": "混淆矩阵",
  "Cumulative share": "累计占比",
  "Decline from a risk of (%)": "风险达到此值即拒绝（%）",
  "Each input's share of the gain in training.": "各变量在训练增益中的占比。",
  "Each input's share of the spread of points in training.": "各变量在训练集得分差异中所占的份额。",
  "Evaluate": "评估",
  "Good cases declined": "好样本被拒比例",
  "Good cases": "好样本",
  "KS curve": "KS 曲线",
  "Measure": "计算",
  "Measured on: {0} ({1} rows)": "评估依据：{0}（{1} 行）",
  "Now": "当前",
  "Open its dataset": "打开数据集",
  "Perfect calibration": "完全校准",
  "Permutation importance": "置换重要性",
  "Precision": "精确率",
  "Read off the curve, before the policy's rules, and before unfamiliar records are sent to review.":
    "数值读自曲线，未计入策略规则和异常记录转人工审核的影响。",
  "Read off the curve, before unfamiliar records are sent to review.":
    "数值读自曲线，未计入异常记录转人工审核的影响。",
  "Recall": "召回率",
  "Recorded decisions": "已记录的决策",
  "Review from a risk of (%)": "风险达到此值转人工审核（%）",
  "Risk bands": "风险分段",
  "ROC curve": "ROC 曲线",
  "Share of rows, riskiest first": "样本占比（风险从高到低）",
  "The population stability index (PSI) is stable under 0.1, and a major shift from 0.25. Choose a name to see its distribution.":
    "群体稳定性指数（PSI）低于 0.1 为稳定，达到 0.25 为显著漂移。点击名称可查看分布。",
  "The rise in validation error when the input's values are shuffled.":
    "打乱该变量的取值后，验证误差的增加量。",
  "There is nothing to compare. A prediction is recorded when its caller sends a reference. Unless the key is an admin's, decisions count only in whole blocks of 20.":
    "没有可对比的数据。调用方传入业务编号（reference）时，预测才会被记录。非管理员密钥只统计每 20 条一组的完整决策记录。",
  "This version's own data is not here. Choose a dataset with known outcomes.":
    "该版本自己的数据不在此服务器上。请选择一个带有真实结果的数据集。",
  "Unseen": "新类别",
  "Verdict": "结论",
  "With the saved cut-offs and rules of {0}": "按 {0} 已保存的阈值和规则",
  "With the saved cut-offs of {0}": "按 {0} 已保存的阈值",
  "{0} learned from some of these rows, so its figures flatter it. Evaluate it on other data.":
    "这些数据包含 {0} 的训练样本，因此指标偏乐观。请用其他数据评估。",
  "{0} rows have no outcome. They count in approval rates, and in no bad rate.": "有 {0} 行尚无表现，计入通过率，但不计入坏样本率。",
  "{0} unreadable rows left out": "已排除 {0} 行无法读取的数据",
  "{0}, along the curve": "沿曲线调整：{0}",
};
